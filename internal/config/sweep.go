package config

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/model/job"
)

func parseTasks(text string) (int, error) {
	n, whole := wholeNumber(text)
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
func readArray(v value) job.Array {
	if v.node.Kind != yaml.SequenceNode {
		return parsed(v, job.ParseArray)
	}
	before := v.src.failures
	array, err := job.ParseArray(strings.Join(v.words(), ","))
	if v.src.failures == before {
		v.fail(err)
	}
	return array
}

// readMatrix reads a file's axes. For those of --matrix, see applyMatrixFlag.
func (s *stageDraft) readMatrix(v value) {
	before := v.src.failures
	entries := v.entries()
	if len(entries) == 0 && v.src.failures == before {
		v.failf("matrix is empty: write, say, matrix: {lr: [0.1, 0.01]}")
	}
	for _, entry := range entries {
		s.Sweep.Matrix = append(s.Sweep.Matrix, readAxis(entry))
	}
}

func readAxis(v value) job.Axis {
	if isPlain(v.node) && strings.Contains(v.node.Value, ",") {
		v.failf("write %s: [%s] for several values, or put one value in quotes", v.key, v.node.Value)
	}
	axis := job.Axis{Name: v.key}
	for _, item := range v.items() {
		text, _ := item.text()
		axis.Values = append(axis.Values, text)
	}
	return axis
}

// lines returns the lines that are not blank in the file that v names.
func (r *jobReader) lines(v value) []string {
	path, name := stdinPath, stdinName
	if v.word() != stdinPath {
		path = v.file()
		name = path
	}
	if lines, read := r.lineFiles[path]; read || path == "" {
		return lines
	}
	text, err := r.readFile(path, MaxLinesBytes)
	var lines []string
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if strings.TrimSpace(line) != "" {
			lines = append(lines, line)
		}
	}
	if err == nil && len(lines) == 0 {
		err = fmt.Errorf("%s has no lines, so there would be no tasks", name)
	}
	v.fail(err)
	if r.lineFiles == nil {
		r.lineFiles = map[string][]string{}
	}
	r.lineFiles[path] = lines
	return lines
}
