package jobfile

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/allot/allot/internal/model/job"
)

// unnamed is the name of a job whose command does not begin with a program.
const unnamed = "job"

// DefaultName names a job after its file or else, if isProgram agrees, after the first word
// of its command. Every user sees names, and the first word of a mistyped command can be
// anything: HF_TOKEN=secret, a whole line in quotes, or the value of a misplaced flag.
func DefaultName(path string, spec *job.Spec, isProgram func(word string) bool) string {
	name := ""
	if path != "" {
		name = FileStem(path)
	} else if len(spec.Stages) > 0 {
		command := spec.Stages[0].AllRoles()[0].Command
		switch {
		case len(command) == 0:
		case isProgram(command[0]):
			name = filepath.Base(command[0])
		default:
			name = unnamed
		}
	}
	return strings.ToValidUTF8(name[:min(len(name), job.MaxNameBytes)], "")
}

// isProgramHere reports whether word is a program or a file on this machine, or is written as one that a node may have.
func isProgramHere(word string) bool {
	if IsPlainWord(word) && (strings.HasPrefix(word, "./") || strings.HasPrefix(word, "../")) {
		return true
	}
	_, notOnPath := exec.LookPath(word)
	_, noFile := os.Stat(word)
	return notOnPath == nil || noFile == nil
}

// IsPlainWord reports whether word has none of the characters that mark an assignment, a URL or a
// command line.
func IsPlainWord(word string) bool { return !strings.ContainsAny(word, "=:;,?&|@ \t\r\n") }
