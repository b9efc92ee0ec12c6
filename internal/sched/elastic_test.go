package sched

import (
	"pgregory.net/rapid"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

func (w *world) resize(t *rapid.T) {
	to := Resizing{Role: oneOf(t, "role", "", "rest", "added"), Tasks: rapid.IntRange(0, 6).Draw(t, "size"), Release: oneOf(t, "release", nil, nil, []int{1})}
	to.Add = &job.Role{Name: "added", Tasks: 2, MinTasks: new(0), RestartAlone: rapid.Bool().Draw(t, "alone"), Resources: drawRequest(t)}
	if sometimes(t, "a gang that fits") { // few of the random ones run when they are resized
		spec := gpuJob(drawLeaf(t, w.cfg), 3, resource.One/4)
		spec.Stages[0].Gang, spec.Stages[0].MinTasks = true, 1
		_, _ = w.submit("u1", spec)
		w.step()
		to = Resizing{Tasks: 1}
	}
	for _, j := range inOrder(w.jobs) {
		if j.stages[0].elastic && (to.Add != nil || j.running > 1) && w.Resize(j.ID, to) == nil {
			t.Logf("job %d is resized: %+v", j.ID, to)
			return
		}
	}
}

// auditGang checks that a gang which is under way has the least of each role, and keeps to its domain.
func (h *harness) auditGang(st *stage) {
	g, ok := st.life.(*gang)
	if !ok {
		return
	}
	domains := map[string]bool{}
	for _, a := range st.running {
		if st.spec.Same != "" && !a.stopping() {
			domains[a.node.Labels[st.spec.Same]] = true
		}
	}
	h.expect(len(domains) <= 1 && !domains[""], "job %d's gang is in %v", st.Job, domains)
	for i := range st.roles {
		r := &st.roles[i]
		if !r.Elastic() {
			continue
		}
		placed := 0
		for _, t := range st.present(r) {
			if t.State != job.Waiting {
				placed++
			}
		}
		h.expect(len(st.present(r)) >= r.Least(), "job %d wants fewer members than its least", st.Job)
		h.expect(!g.underWay() || r.RestartAlone || placed >= r.Least(), "job %d runs with %d members, and needs %d", st.Job, placed, r.Least())
	}
}
