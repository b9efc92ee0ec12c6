package config

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
)

const defaultUser = "user"

// ScenarioJob is a job, with what a simulation must know in place of running it.
type ScenarioJob struct {
	Spec  *job.Spec // without AfterJobs, since only the simulation gives out ids
	At    time.Duration
	User  string
	After []int    // the jobs that it waits for, by index in Scenario.Jobs
	Runs  [][]Runs // by stage, and as Stage.AllRoles
}

// Runs is how long some tasks run, or Never. Its items are spread evenly over them.
type Runs []time.Duration

// Of returns the time of the task at a position among so many.
func (r Runs) Of(position, tasks int) time.Duration { return r[position*len(r)/tasks] }

var scenarioGrammar = jobGrammar{
	top:   jobFileGrammar.top.with("id", "at", "user", "runs"),
	stage: jobFileGrammar.stage.with("runs"),
	role:  jobFileGrammar.role.with("runs"),
}

func readScenarioJobs(items []value) []ScenarioJob {
	reader := &jobReader{grammar: scenarioGrammar}
	jobs := make([]ScenarioJob, len(items))
	var dependants []dependant
	byID := map[string]int{}
	for i, item := range items {
		before := item.src.failures
		draft := reader.read(item, nil)
		draft.Name = cmp.Or(draft.Name, defaultName("", &draft.Spec, isPlainWord), "job"+strconv.Itoa(i+1))
		jobs[i] = draft.scenarioJob()
		if item.src.failures == before {
			draft.blame(draft.Validate())
		}
		if field, ok := draft.given.get("id"); ok {
			id := field.word()
			if _, taken := byID[id]; taken {
				field.failf("two jobs have the id %s", id)
			}
			byID[id] = i
		}
		if words := draft.afterJobWords(); len(words) > 0 {
			dependants = append(dependants, dependant{i, draft.afterJobs, words})
		}
	}
	linkJobs(jobs, byID, dependants)
	return jobs
}

func (j *jobDraft) scenarioJob() ScenarioJob {
	result := ScenarioJob{Spec: new(j.Spec), User: defaultUser}
	if at, ok := j.given.get("at"); ok {
		result.At = at.duration()
	}
	if user, ok := j.given.get("user"); ok {
		result.User = user.word()
	}
	ofJob := readRuns(j.given, Runs{Never})
	for _, stage := range j.stages {
		ofStage := readRuns(stage.given, ofJob)
		var byRole []Runs
		for _, given := range stage.roleGiven {
			byRole = append(byRole, readRuns(given, ofStage))
		}
		if byRole == nil {
			byRole = []Runs{ofStage}
		}
		result.Runs = append(result.Runs, byRole)
	}
	return result
}

func readRuns(given fields, inherited Runs) Runs {
	field, ok := given.get("runs")
	if !ok {
		return inherited
	}
	var runs Runs
	for _, item := range field.items() {
		runs = append(runs, parsed(item, parseTimeOrNever))
	}
	if len(runs) == 0 {
		field.failf("runs has no value")
	}
	return runs
}

// dependant is a job whose after_job has yet to be resolved.
type dependant struct {
	index int
	at    value
	words []string
}

func linkJobs(jobs []ScenarioJob, byID map[string]int, dependants []dependant) {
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
			d.at.fail(err)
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
