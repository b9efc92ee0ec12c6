package job

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	maxOutputs     = 100
	maxOutputBytes = 1024
)

func (s *Stage) validateOutputs() error {
	if len(s.Outputs) > maxOutputs {
		return fmt.Errorf("%d globs in outputs are more than the limit of %d", len(s.Outputs), maxOutputs)
	}
	for _, glob := range s.Outputs {
		switch {
		case glob == "":
			return errors.New("outputs has an empty glob")
		case len(glob) > maxOutputBytes:
			return fmt.Errorf("a glob in outputs is longer than the limit of %d bytes", maxOutputBytes)
		case glob[0] == '/' || strings.HasPrefix(glob, "~/") || slices.Contains(strings.Split(glob, "/"), ".."):
			return fmt.Errorf("outputs: %q leads out of the task's working directory: write a path within it, such as runs/*.pt", glob)
		case strings.Count(glob, "{") != strings.Count(glob, "}") || strings.Contains(glob, "{") && strings.Contains(glob, ","):
			return fmt.Errorf("outputs: %q has braces, which stand only for a placeholder: write a glob for each choice", glob)
		}
	}
	return refuseNUL("outputs", s.Outputs...)
}

// KeepsFiles reports whether any of the job's tasks keeps the files that it writes.
func (s *Spec) KeepsFiles() bool {
	return s.Snapshot != "" || slices.ContainsFunc(s.Stages, func(stage Stage) bool { return len(stage.Outputs) > 0 })
}
