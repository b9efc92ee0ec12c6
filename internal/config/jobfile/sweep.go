package jobfile

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// maxLinesBytes is the limit on the size of the file of each_line.
const maxLinesBytes = 16 << 20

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

// lines returns the lines that are not blank in the file that v names.
func (r *Reader) lines(v yamlkeys.Value) []string {
	path, name := StdinPath, StdinName
	if v.Word() != StdinPath {
		path = v.File()
		name = path
	}
	if lines, read := r.lineFiles[path]; read || path == "" {
		return lines
	}
	text, err := r.readFile(path, maxLinesBytes)
	var lines []string
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if strings.TrimSpace(line) != "" {
			lines = append(lines, line)
		}
	}
	if err == nil && len(lines) == 0 {
		err = fmt.Errorf("%s has no lines, so there would be no tasks", name)
	}
	v.Fail(err)
	if r.lineFiles == nil {
		r.lineFiles = map[string][]string{}
	}
	r.lineFiles[path] = lines
	return lines
}
