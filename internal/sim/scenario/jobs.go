package scenario

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

const defaultUser = "user"

// Job is a job, with what a simulation must know in place of running it.
type Job struct {
	Spec  *job.Spec // without AfterJobs, since only the simulation gives out ids
	At    time.Duration
	User  string
	After []int    // the jobs that it waits for, by index in Scenario.Jobs
	Runs  [][]Runs // by stage, and then by role as in Stage.AllRoles
	// IdleAfter, if set, is how long each of its attempts uses its GPUs, before it only holds them.
	IdleAfter *time.Duration
}

// Runs holds the running times, or Never, of the tasks of one role. The tasks are divided evenly among
// its items.
type Runs []time.Duration

// Of returns the time of the task at a position among so many.
func (r Runs) Of(position, tasks int) time.Duration { return r[position*len(r)/tasks] }

// Mean returns the time that each task takes if they share their work, or Never if one never ends.
func (r Runs) Mean() time.Duration {
	total := 0.0
	for _, runs := range r {
		if runs == Never {
			return Never
		}
		total += float64(runs)
	}
	return time.Duration(total / float64(len(r)))
}

var scenarioGrammar = jobfile.Grammar{
	Top:   jobfile.FileGrammar.Top.With("id", "at", "user", "runs", "idle_after"),
	Stage: jobfile.FileGrammar.Stage.With("runs"),
	Role:  jobfile.FileGrammar.Role.With("runs"),
}

func readScenarioJobs(items []yamlkeys.Value) []Job {
	reader := &jobfile.Reader{Grammar: scenarioGrammar}
	jobs := make([]Job, len(items))
	var dependants []dependant
	byID := map[string]int{}
	for i, item := range items {
		before := item.Source.Failures
		draft := reader.Read(item, nil)
		draft.Name = cmp.Or(draft.Name, jobfile.DefaultName("", &draft.Spec, jobfile.IsPlainWord), "job"+strconv.Itoa(i+1))
		jobs[i] = jobOf(draft)
		if item.Source.Failures == before {
			draft.FailAtKey(draft.Validate())
		}
		if field, ok := draft.Given.Get("id"); ok {
			id := field.Word()
			if _, taken := byID[id]; taken {
				field.Failf("two jobs have the id %s", id)
			}
			byID[id] = i
		}
		if words := draft.AfterJobWords(); len(words) > 0 {
			dependants = append(dependants, dependant{i, draft.AfterJobValue, words})
		}
	}
	linkJobs(jobs, byID, dependants)
	return jobs
}

func jobOf(j *jobfile.Draft) Job {
	result := Job{Spec: new(j.Spec), User: defaultUser}
	if at, ok := j.Given.Get("at"); ok {
		result.At = at.Duration()
	}
	if user, ok := j.Given.Get("user"); ok {
		result.User = user.Word()
	}
	if idleAfter, ok := j.Given.Get("idle_after"); ok {
		result.IdleAfter = new(idleAfter.Duration())
	}
	ofJob := readRuns(j.Given, Runs{Never})
	for _, stage := range j.StageDrafts {
		ofStage := readRuns(stage.Given, ofJob)
		byRole := yamlkeys.Each(stage.RoleGiven, func(given yamlkeys.Fields) Runs { return readRuns(given, ofStage) })
		if byRole == nil {
			byRole = []Runs{ofStage}
		}
		result.Runs = append(result.Runs, byRole)
	}
	return result
}

func readRuns(given yamlkeys.Fields, inherited Runs) Runs {
	field, ok := given.Get("runs")
	if !ok {
		return inherited
	}
	runs := yamlkeys.Each(field.Items(), func(item yamlkeys.Value) time.Duration { return yamlkeys.Parse(item, parseTimeOrNever) })
	if len(runs) == 0 {
		field.Failf("runs has no value")
	}
	return runs
}

// dependant is a job whose after_job has yet to be resolved.
type dependant struct {
	index int
	at    yamlkeys.Value
	words []string
}

func linkJobs(jobs []Job, byID map[string]int, dependants []dependant) {
	if len(dependants) == 0 {
		return
	}
	named := map[string][]int{}
	for i := range jobs {
		named[jobs[i].Spec.Name] = append(named[jobs[i].Spec.Name], i)
	}
	for _, d := range dependants {
		for _, word := range d.words {
			awaited, err := findJob(word, d.index, named[word], len(jobs))
			if index, ok := byID[word]; ok {
				awaited, err = index, nil
			}
			if err == nil && cmp.Or(cmp.Compare(jobs[awaited].At, jobs[d.index].At), cmp.Compare(awaited, d.index)) >= 0 {
				err = fmt.Errorf("job %s must be submitted before the job that waits for it", word)
			}
			d.at.Fail(err)
			jobs[d.index].After = append(jobs[d.index].After, awaited)
		}
	}
}

// findJob returns the index of the job that word stands for: a name, a position
// counted from 1, or last, for the job that is listed before the one that asks.
func findJob(word string, asker int, named []int, jobs int) (int, error) {
	position, err := strconv.Atoi(word)
	switch {
	case len(named) > 1:
		return 0, fmt.Errorf("%d jobs are named %s: give the position of one, counting from 1", len(named), word)
	case len(named) == 1:
		return named[0], nil
	case strings.EqualFold(word, "last") && asker > 0:
		return asker - 1, nil
	case err == nil && position >= 1 && position <= jobs:
		return position - 1, nil
	}
	return 0, fmt.Errorf("%q is neither the name of a job nor its position, counting from 1", word)
}
