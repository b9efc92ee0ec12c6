package job

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Elastic reports whether r's members come and go while its gang runs.
func (r *Role) Elastic() bool { return r.MinTasks != nil }

// Least returns how many of r's members must start with the gang.
func (r *Role) Least() int {
	if r.MinTasks != nil {
		return *r.MinTasks
	}
	return r.Tasks
}

// Initial returns how many members r wants until it is resized.
func (r *Role) Initial() int {
	if r.InitialTasks != nil {
		return *r.InitialTasks
	}
	return r.Tasks
}

// Elastic reports whether s is a gang that grows and shrinks.
func (s *Stage) Elastic() bool {
	return s.MinTasks > 0 || slices.ContainsFunc(s.Roles, func(r Role) bool { return r.Elastic() })
}

// InitialTasks returns how many tasks s has as it is submitted. An elastic gang may later have fewer, or
// as many as Tasks.
func (s *Stage) InitialTasks() (total int) {
	for _, role := range s.AllRoles() {
		total += role.Initial()
	}
	return total
}

func (s *Stage) validateElastic() (key string, err error) {
	switch {
	case s.MinTasks < 0:
		return "min_tasks", errors.New("min_tasks must be at least 1")
	case s.MinTasks > 0 && len(s.Roles) > 0:
		return "min_tasks", errors.New("with roles, min_tasks belongs to each role, not to the stage")
	case s.MinTasks > 0 && !s.Gang:
		return "min_tasks", errors.New("only a gang has a least size: add gang: true")
	case s.MinTasks > 0 && slices.ContainsFunc(s.Sweep.keys(), func(key string) bool { return key != "tasks" }):
		return "min_tasks", errors.New("members come and go, so an elastic gang takes tasks, and no parameters")
	case s.MinTasks > s.Tasks():
		return "min_tasks", fmt.Errorf("min_tasks, %d, is more than tasks, %d", s.MinTasks, s.Tasks())
	case s.Elastic() && (s.OnePerNode || s.NoRequeue && !s.Interactive()):
		return "min_tasks", errors.New("an elastic gang goes with neither one_per_node nor no_requeue")
	}
	for i, role := range s.Roles {
		switch least := role.Least(); {
		case least > role.Tasks:
			return "roles", fmt.Errorf("role %s: min_tasks, %d, is more than tasks, %d", role.Name, least, role.Tasks)
		case least < 0 || least == 0 && i == 0:
			return "roles", fmt.Errorf("role %s: min_tasks must be at least 1 in the first role, which has rank 0, and 0 in others", role.Name)
		case role.Elastic() && role.Leader:
			return "roles", fmt.Errorf("role %s: a leader's exit ends the gang, so it cannot have min_tasks", role.Name)
		case role.Initial() < least || role.Initial() > role.Tasks:
			return "roles", fmt.Errorf("role %s: it cannot begin with %d members, since it has from %d to %d", role.Name, role.Initial(), least, role.Tasks)
		}
	}
	return "", nil
}

func (s *Stage) validateTopology() (key string, err error) {
	const mostLevels = 8
	switch {
	case s.Same != "" && !s.Gang:
		return "same", errors.New("same keeps the members of a gang together: add gang: true")
	case strings.ContainsAny(s.Same, "=,"):
		return "same", fmt.Errorf("same takes the name of one label, such as rack, and not %q", s.Same)
	case len(s.PreferSame) > 0 && !s.Gang:
		return "prefer_same", errors.New("prefer_same keeps the members of a gang together: add gang: true")
	case len(s.PreferSame) > mostLevels || slices.Contains(s.PreferSame, ""):
		return "prefer_same", fmt.Errorf("prefer_same takes up to %d names of labels, the narrowest first", mostLevels)
	}
	return "", nil
}

func (s *Stage) validateExitCodes() (key string, err error) {
	for _, code := range s.NoRetryOn {
		if code < 1 || code > 255 {
			return "no_retry_on", fmt.Errorf("%d is not an exit code from 1 to 255", code)
		}
	}
	for _, code := range s.RequeueOn {
		switch {
		case code < 1 || code > 255:
			return "requeue_on", fmt.Errorf("%d is not an exit code from 1 to 255", code)
		case slices.Contains(s.NoRetryOn, code):
			return "requeue_on", fmt.Errorf("exit code %d is in both no_retry_on and requeue_on", code)
		case s.Interactive():
			return "requeue_on", errors.New("an interactive task is never started again, so it cannot be requeued")
		}
	}
	return "", nil
}
