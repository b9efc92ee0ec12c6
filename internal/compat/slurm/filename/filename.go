// Package filename expands the patterns with which Slurm names files, such as logs/%x-%A_%3a.out.
package filename

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// The files to which a batch script's output goes unless it names one.
const (
	DefaultOutput      = "slurm-%j.out"
	DefaultArrayOutput = "slurm-%A_%a.out"
)

const (
	// BatchStep stands in Values.Step for the batch script.
	BatchStep = -1
	// NoIndex is Slurm's index for a job that is in no array.
	NoIndex = 1<<32 - 2

	maxWidth = 10
)

var specifier = lazy.Regexp(`%%|%(\d*)([AabJjNnstux])`)

// Values are what a pattern's specifiers stand for.
type Values struct {
	Job      int64 // %j: in an array, the task's own number
	ArrayJob int64 // %A: outside an array, the same as Job
	Index    int64 // %a
	Step     int   // %s
	Task     int   // %t
	NodeID   int   // %n
	Node     string
	User     string
	JobName  string
}

// Expand returns the name that a pattern gives. As in Slurm, a backslash anywhere turns all specifiers
// off, and is dropped.
func Expand(pattern string, v Values) string {
	if strings.Contains(pattern, `\`) {
		return strings.NewReplacer(`\\`, `\`, `\`, "").Replace(pattern)
	}
	return specifier().ReplaceAllStringFunc(pattern, func(match string) string {
		width, _ := strconv.Atoi(match[1 : len(match)-1]) // zero if there is none
		return v.text(match[len(match)-1], min(width, maxWidth))
	})
}

func (v Values) text(letter byte, width int) string {
	number := func(n int64) string { return fmt.Sprintf("%0*d", width, n) }
	switch letter {
	case 'A':
		return number(v.ArrayJob)
	case 'a':
		return number(v.Index)
	case 'b':
		return number(v.Index % 10)
	case 'J':
		if v.Step != BatchStep {
			return number(v.Job) + "." + strconv.Itoa(v.Step)
		}
		return number(v.Job)
	case 'j':
		return number(v.Job)
	case 'N':
		short, _, _ := strings.Cut(v.Node, ".")
		return short
	case 'n':
		return number(int64(v.NodeID))
	case 's':
		if v.Step == BatchStep {
			return "batch"
		}
		return number(int64(v.Step))
	case 't':
		return number(int64(v.Task))
	case 'u':
		return v.User
	case 'x':
		return v.JobName
	}
	return "%"
}

// PerTask reports whether a pattern gives a step's tasks, or its nodes, files of their own.
func PerTask(pattern string) bool {
	return Expand(pattern, Values{}) != Expand(pattern, Values{Task: 1, NodeID: 1, Node: "other"})
}
