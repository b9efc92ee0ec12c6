package convert

import (
	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

// SlurmToAPI returns what makes a stage an allocation as a message, or nil for nil.
func SlurmToAPI(s *job.Slurm) *allotv1.SlurmSpec {
	if s == nil {
		return nil
	}
	return &allotv1.SlurmSpec{
		Script: s.Script,
		Tasks:  clamp(s.Tasks), TasksPerNode: clamp(s.TasksPerNode), CpusPerTask: clamp(s.CPUsPerTask), GpusPerTask: clamp(s.GPUsPerTask),
		Input: s.Input, Output: s.Output, Error: s.Error, OpenMode: string(s.OpenMode), SignalShell: s.SignalShell,
		Partition: s.Partition, Account: s.Account, Qos: s.QOS, Constraint: s.Constraint, Comment: s.Comment, Variables: s.Variables,
		Array: s.Array.String(), Ordinal: clamp(s.Ordinal),
	}
}

// SlurmFromAPI is the inverse of SlurmToAPI.
func SlurmFromAPI(m *allotv1.SlurmSpec) (s *job.Slurm, err error) {
	if m == nil {
		return nil, nil
	}
	s = &job.Slurm{
		Script: m.Script,
		Tasks:  int(m.Tasks), TasksPerNode: int(m.TasksPerNode), CPUsPerTask: int(m.CpusPerTask), GPUsPerTask: int(m.GpusPerTask),
		Input: m.Input, Output: m.Output, Error: m.Error, OpenMode: job.OpenMode(m.OpenMode), SignalShell: m.SignalShell,
		Partition: m.Partition, Account: m.Account, QOS: m.Qos, Constraint: m.Constraint, Comment: m.Comment, Variables: m.Variables,
		Ordinal: int(m.Ordinal),
	}
	if m.Array != "" {
		s.Array, err = job.ParseArray(m.Array)
	}
	return s, err
}
