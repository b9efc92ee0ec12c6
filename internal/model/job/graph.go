package job

import (
	"fmt"
	"slices"
	"strings"
)

// validateGraph checks that stages have distinct names, wait only for stages
// that exist, and do not wait in a circle.
func (s *Spec) validateGraph() error {
	positions := make(map[string]int, len(s.Stages))
	for i, stage := range s.Stages {
		if _, taken := positions[stage.Name]; taken {
			return &Fault{i, "name", fmt.Errorf("two stages are named %s", stage.Name)}
		}
		positions[stage.Name] = i
	}
	cleared := make([]bool, len(s.Stages))
	var visit func(i int, path []string) error
	visit = func(i int, path []string) error {
		stage := &s.Stages[i]
		if cleared[i] {
			return nil
		}
		path = append(path, stage.Name)
		if start := slices.Index(path, stage.Name); start < len(path)-1 {
			return &Fault{i, "after", fmt.Errorf("stages wait for each other in a cycle: %s", strings.Join(path[start:], " -> "))}
		}
		for _, name := range stage.After {
			before, known := positions[name]
			if !known {
				return &Fault{i, "after", fmt.Errorf("stage %s comes after %q, but no stage has that name", stage.Name, name)}
			}
			if err := visit(before, path); err != nil {
				return err
			}
		}
		cleared[i] = true
		return nil
	}
	for i := range s.Stages {
		if err := visit(i, nil); err != nil {
			return err
		}
	}
	return nil
}
