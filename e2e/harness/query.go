package harness

import (
	"encoding/json"
	"regexp"
	"slices"
)

// The documented shapes of JSON, as a script would read them.
type (
	// Job is the output of `allot show`, and a row of `allot jobs`.
	Job struct {
		ID       int
		State    string
		Counts   struct{ Waiting, Running, Succeeded, Failed, Cancelled int }
		Attempts []Attempt
	}
	// Attempt is one run of a task.
	Attempt struct {
		Task, Attempt int
		Node, Outcome string
		Devices       map[string]map[string]float64
		ExitCode      *int `json:"exit_code"`
	}
	// Node is a row of `allot nodes`.
	Node struct {
		Name, State string
		Devices     map[string][]struct {
			Address string
			Free    float64
		}
	}
)

// Query runs a command with --json, and decodes what it prints.
func Query[T any](s *Sandbox, args ...string) (result T) {
	s.Helper()
	s.Check(json.Unmarshal([]byte(s.Allot(append(args, "--json")...)), &result))
	return result
}

// Show returns a job as `allot show` gives it.
func (s *Sandbox) Show(job string) Job {
	s.Helper()
	return Query[Job](s, "show", job)
}

// Node returns a node as `allot nodes` gives it, or the zero value if there is none of that name.
func (s *Sandbox) Node(name string) Node {
	s.Helper()
	nodes := Query[[]Node](s, "nodes")
	if i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == name }); i >= 0 {
		return nodes[i]
	}
	return Node{}
}

// WantAttempts checks a job's attempts, each given as NODE:OUTCOME.
func (s *Sandbox) WantAttempts(job string, want ...string) {
	s.Helper()
	var got []string
	for _, a := range s.Show(job).Attempts {
		got = append(got, a.Node+":"+a.Outcome)
	}
	if !slices.Equal(got, want) {
		s.Errorf("job %s had the attempts %v, want %v", job, got, want)
	}
}

// WantShown checks that the text of `allot show` matches a regular expression.
func (s *Sandbox) WantShown(job, pattern string) {
	s.Helper()
	if shown := s.Allot("show", job); !regexp.MustCompile(pattern).MatchString(shown) {
		s.Errorf("no %q in:\n%s", pattern, shown)
	}
}

// MeasuredAttempt is the documented JSON of an attempt's use.
type MeasuredAttempt struct {
	Outcome, Note, Warning string
	Devices                map[string]map[string]float64
	Request, Use           *struct {
		CPUs, GPU     float64
		Memory        int     `json:"memory_mib"`
		GPUMemory     int     `json:"gpu_memory_mib"`
		CPUSeconds    float64 `json:"cpu_s"`
		PeakMemory    int     `json:"peak_memory_mib"`
		PeakGPUMemory int     `json:"peak_gpu_memory_mib"`
		GPUPercent    *int    `json:"gpu_percent"`
	}
	Limits struct{ CPUs, Memory, GPU string }
}

// Measured returns a job's first attempt, once it meets a condition.
func (s *Sandbox) Measured(job string, condition func(MeasuredAttempt) bool) (a MeasuredAttempt) {
	s.Helper()
	if !Await(func() bool {
		attempts := Query[struct{ Attempts []MeasuredAttempt }](s, "show", job).Attempts
		if len(attempts) > 0 {
			a = attempts[0]
		}
		return a.Use != nil && condition(a)
	}) {
		s.Fatalf("job %s stays as it is:\n%s", job, s.Allot("show", job))
	}
	return a
}

// HasEnded is a condition for [Sandbox.Measured].
func HasEnded(a MeasuredAttempt) bool { return a.Outcome != "running" }
