package sched

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
)

// Resizing sets how many members an elastic role wants.
type Resizing struct {
	// Stage and Role may be empty if only one elastic role matches the rest.
	Stage, Role string
	Tasks       int
	// Release lists the ranks to give up first, in a role that restarts alone. After those go the members
	// that wait, and then the highest ranks.
	Release []int
	// Add is appended to the stage if that has no role named Role yet. It must be elastic, and begin with
	// no members.
	Add *job.Role
}

// Resize changes the size of an elastic gang. Only its last role can grow beyond its tasks, since the
// ranks of the others are followed by those of the next. Any job's Spec that Ready has returned stays as it is.
func (s *Scheduler) Resize(id job.ID, to Resizing) error {
	j, err := s.liveJob(id)
	if err != nil {
		return err
	}
	spec, at, position, err := resized(j, to)
	if err != nil {
		return err
	}
	st, role := j.stages[at], spec.Stages[at].AllRoles()[position]
	switch {
	case st.State.Ended() || st.DesiredState != "":
		return conflict("stage %s of job %d is ending", st.spec.Name, id)
	case spec != j.Spec && j.leaf.draining:
		return conflict("queue %s has been removed, so its gangs cannot grow beyond their tasks", j.Queue)
	case to.Tasks < role.Least():
		return fmt.Errorf("a size of %d is below its min_tasks, %d", to.Tasks, role.Least())
	case to.Tasks > role.Tasks:
		return fmt.Errorf("a size of %d is above the tasks of role %s, %d, and only a gang's last role can grow beyond those", to.Tasks, role.Name, role.Tasks)
	case len(to.Release) > 0 && !role.RestartAlone:
		return errors.New("only a role that restarts alone can choose which members it gives up")
	}
	if spec != j.Spec {
		if err := spec.Validate(); err != nil {
			return err
		}
		if err := s.checkStage(&spec.Stages[at], j.leaf.Queue, j.Owner); err != nil {
			return err
		}
		s.respecify(j, spec)
	}
	s.setSize(st, &st.roles[position], to)
	return nil
}

// resized finds the role that is meant, as the positions of its stage and of itself. It returns j's spec,
// or a copy if that role must be added or enlarged.
func resized(j *jobState, to Resizing) (spec *job.Spec, stage, role int, err error) {
	var found [][2]int
	elastic := -1
	for i, st := range j.stages {
		if !st.elastic || to.Stage != "" && to.Stage != st.spec.Name {
			continue
		}
		elastic = i
		for r := range st.roles {
			if st.roles[r].Elastic() && (to.Role == "" || to.Role == st.roles[r].Name) {
				found = append(found, [2]int{i, r})
			}
		}
	}
	change := func(at int, edit func(*job.Stage)) *job.Spec {
		changed := *j.Spec
		changed.Stages = slices.Clone(changed.Stages)
		changed.Stages[at].Roles = slices.Clone(changed.Stages[at].Roles)
		edit(&changed.Stages[at])
		return &changed
	}
	switch {
	case elastic < 0:
		return nil, 0, 0, conflict("job %d has no such gang that can be resized: that takes min_tasks", j.ID)
	case len(found) > 1:
		return nil, 0, 0, fmt.Errorf("job %d has %d elastic roles: name the stage or the role to resize", j.ID, len(found))
	case len(found) == 0 && to.Add == nil:
		return nil, 0, 0, notFound("job %d has no elastic role %q", j.ID, to.Role)
	case len(found) == 0 && (to.Add.Name != to.Role || !to.Add.Elastic() || to.Add.Least() > 0 || len(j.stages[elastic].spec.Roles) == 0):
		return nil, 0, 0, errors.New("a role can be added only to a gang with roles, and must have a min_tasks of 0")
	case len(found) == 0:
		added := *to.Add
		added.InitialTasks = new(0)
		return change(elastic, func(stage *job.Stage) { stage.Roles = append(stage.Roles, added) }), elastic, len(j.stages[elastic].roles), nil
	}
	stage, role = found[0][0], found[0][1]
	if roles := j.stages[stage].roles; role < len(roles)-1 || to.Tasks <= roles[role].Tasks {
		return j.Spec, stage, role, nil
	}
	return change(stage, func(stage *job.Stage) {
		if len(stage.Roles) == 0 {
			stage.Sweep.Count = to.Tasks
		} else {
			stage.Roles[role].Tasks = to.Tasks
		}
	}), stage, role, nil
}

// respecify replaces j's spec with one that has more ranks.
func (s *Scheduler) respecify(j *jobState, spec *job.Spec) {
	s.rebind([]*jobState{j}, func() {
		j.Spec = spec
		for i, st := range j.stages {
			s.specify(st, &spec.Stages[i])
			for _, a := range st.running {
				a.role = st.role(a.Ordinal)
			}
		}
	})
	s.changes.jobs.mark(j)
	s.changes.respecified = append(without(s.changes.respecified, j.ID), j.ID)
}

func (s *Scheduler) setSize(st *stage, r *role, to Resizing) {
	g, present := st.life.(*gang), st.present(r)
	if !g.finishing(r) {
		s.addMembers(st, r, to.Tasks-len(present))
	}
	keep := func(t *task) int {
		switch {
		case t.Ordinal == 0 || t.State.Ended():
			return 3
		case slices.Contains(to.Release, t.Ordinal):
			return 0
		case t.State == job.Waiting || st.running[t.Ordinal].stopping():
			return 1
		}
		return 2
	}
	slices.SortStableFunc(present, func(a, b *task) int { return keep(b) - keep(a) })
	for _, t := range present[min(len(present), to.Tasks):] {
		switch a := st.running[t.Ordinal]; {
		case t.State.Ended():
		case a == nil:
			s.moveTask(st, t, job.Absent)
		default:
			t.Leaving = true
			s.markTask(t)
			s.stop(a, job.OutcomeCancelled, fmt.Sprintf("its gang was resized to %d", to.Tasks))
			g.noteShrinking(a)
		}
	}
	g.changed, g.delay = time.Time{}, 0 // whoever asks for more has accepted the restart
	s.updateStage(st)
}
