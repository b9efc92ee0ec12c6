package view

import (
	"fmt"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/report"
)

// maxListedValues is how many of a label's values a sentence names.
const maxListedValues = 8

// Gang is the size and the place of a stage that is elastic, or keeps to the labels of nodes.
type Gang struct {
	Stage      string   `json:"stage"`
	Running    int      `json:"running"`
	Tasks      int      `json:"tasks"` // that it wants now
	MinTasks   int      `json:"min_tasks"`
	Same       string   `json:"same,omitempty"`
	PreferSame []string `json:"prefer_same,omitempty"`
	// Labels has, for each of those labels, its values on the running members' nodes.
	Labels map[string][]string `json:"labels,omitempty"`

	elastic bool
}

// NewGangs returns the views of a job's gangs, without their Labels. It leaves out the plain ones, whose
// counts say it all, and those that have ended.
func NewGangs(found *allotv1.GetJobResponse) (gangs []Gang) {
	for i, stage := range NewJob(found.GetJob()).Stages {
		spec := found.GetSpec().GetStages()[i]
		g := Gang{
			Stage: stage.Name, Running: stage.Counts.Running, Tasks: stage.Counts.Total(), MinTasks: int(spec.GetMinTasks()),
			Same: spec.GetSame(), PreferSame: spec.GetPreferSame(), elastic: spec.GetMinTasks() > 0,
		}
		for _, role := range spec.GetRoles() {
			if role.MinTasks == nil {
				g.MinTasks += max(1, int(role.GetTasks()))
			} else {
				g.MinTasks, g.elastic = g.MinTasks+int(role.GetMinTasks()), true
			}
		}
		if !g.elastic {
			g.MinTasks = g.Tasks
		}
		if !stage.State.Ended() && (g.elastic || len(g.LabelNames()) > 0) {
			gangs = append(gangs, g)
		}
	}
	return gangs
}

// LabelNames returns the labels that g keeps to, the narrowest first.
func (g *Gang) LabelNames() []string {
	if g.Same == "" || slices.Contains(g.PreferSame, g.Same) {
		return g.PreferSame
	}
	return append(slices.Clone(g.PreferSame), g.Same)
}

// Locate fills Labels from a job's running attempts.
func (g *Gang) Locate(running []*allotv1.Attempt, nodes []*allotv1.Node) {
	used := map[string]bool{}
	for _, attempt := range running {
		if attempt.GetStage() == g.Stage {
			used[attempt.GetNode()] = true
		}
	}
	g.Labels = map[string][]string{}
	for _, label := range g.LabelNames() {
		var values []string
		for _, node := range nodes {
			if value, has := node.GetLabels()[label]; has && used[node.GetName()] {
				values = append(values, value)
			}
		}
		if len(values) > 0 {
			g.Labels[label] = slices.Compact(slices.Sorted(slices.Values(values)))
		}
	}
}

// String returns a sentence such as "stage fit has 3 of 4 members running, and needs at least 2; rack: r1".
func (g *Gang) String() string {
	text := fmt.Sprintf("stage %s has %s of %s running", g.Stage, report.Number(g.Running), report.Count(g.Tasks, "member"))
	if g.elastic {
		text += ", and needs at least " + report.Number(g.MinTasks)
	}
	clauses := []string{text}
	for _, label := range g.LabelNames() {
		switch values := g.Labels[label]; {
		case len(values) > maxListedValues:
			clauses = append(clauses, fmt.Sprintf("%s: %s and %d more", label, strings.Join(values[:maxListedValues], ", "), len(values)-maxListedValues))
		case len(values) > 0:
			clauses = append(clauses, fmt.Sprintf("%s: %s", label, strings.Join(values, ", ")))
		case label == g.Same:
			clauses = append(clauses, "all must be within one "+label)
		}
	}
	return report.Text(strings.Join(clauses, "; "))
}
