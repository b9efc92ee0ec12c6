package jobfile

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// maxSweepBytes is the limit on the size of the file of each_line or each_row.
const maxSweepBytes = 16 << 20

func parseTasks(text string) (int, error) {
	n, whole := yamlkeys.WholeNumber(text)
	switch {
	case n > job.MaxTasks:
		return 0, fmt.Errorf("%s tasks are more than the limit of 10 million a job", text)
	case !whole:
		return 0, fmt.Errorf("%q is not a whole number", text)
	case n < 1:
		return 0, errors.New("tasks must be at least 1")
	}
	return int(n), nil
}

// readArray reads Slurm's notation. A list stands for its items with commas between them.
func readArray(v yamlkeys.Value) job.Array {
	if v.Node.Kind != yaml.SequenceNode {
		return yamlkeys.Parse(v, job.ParseArray)
	}
	before := v.Source.Failures
	array, err := job.ParseArray(strings.Join(v.Words(), ","))
	if v.Source.Failures == before {
		v.Fail(err)
	}
	return array
}

// readMatrix reads a file's axes. For those of --matrix, see applyMatrixFlag.
func (s *StageDraft) readMatrix(v yamlkeys.Value) {
	before := v.Source.Failures
	entries := v.Entries()
	if len(entries) == 0 && v.Source.Failures == before {
		v.Failf("matrix is empty: write, say, matrix: {lr: [0.1, 0.01]}")
	}
	s.Sweep.Matrix = append(s.Sweep.Matrix, yamlkeys.Each(entries, readAxis)...)
}

func readAxis(v yamlkeys.Value) job.Axis {
	if yamlkeys.IsPlain(v.Node) && strings.Contains(v.Node.Value, ",") {
		v.Failf("write %s: [%s] for several values, or put one value in quotes", v.Key, v.Node.Value)
	}
	return job.Axis{Name: v.Key, Values: yamlkeys.Each(v.Items(), yamlkeys.Value.Verbatim)}
}

// sweepFile returns the text of the file that v names, and its name for messages. It reads each file once,
// since several stages may name it, and it may be stdin.
func (r *Reader) sweepFile(v yamlkeys.Value) (name string, text []byte, ok bool) {
	path, name := StdinPath, StdinName
	if v.Word() != StdinPath {
		path = v.File()
		name = path
	}
	if text, read := r.sweepFiles[path]; read || path == "" {
		return name, text, read
	}
	text, err := r.readFile(path, maxSweepBytes)
	if err != nil {
		v.Fail(err)
		return name, nil, false
	}
	if r.sweepFiles == nil {
		r.sweepFiles, r.lineFiles = map[string][]byte{}, map[string][]string{}
	}
	r.sweepFiles[path] = text
	return name, text, true
}

// lines returns the lines that v lists, or those that are not blank in the file that it names.
func (r *Reader) lines(v yamlkeys.Value) []string {
	if v.Node.Kind == yaml.SequenceNode && len(v.Node.Content) > 0 {
		return yamlkeys.Each(v.List(), yamlkeys.Value.Verbatim)
	}
	name, text, ok := r.sweepFile(v)
	if lines, split := r.lineFiles[name]; split || !ok {
		return lines
	}
	var lines []string
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if strings.TrimSpace(line) != "" {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		v.Fail(fmt.Errorf("%s has no lines, so there would be no tasks", name))
	}
	r.lineFiles[name] = lines
	return lines
}
