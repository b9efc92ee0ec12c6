package convert

import (
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

var (
	whens = []allotv1.When{
		job.WhenSuccess: allotv1.When_WHEN_SUCCESS,
		job.WhenFailure: allotv1.When_WHEN_FAILURE,
		job.WhenAlways:  allotv1.When_WHEN_ALWAYS,
	}
	events = []allotv1.Dependency_Event{
		job.OnSuccess:     allotv1.Dependency_EVENT_SUCCESS,
		job.OnFailure:     allotv1.Dependency_EVENT_FAILURE,
		job.OnEnd:         allotv1.Dependency_EVENT_END,
		job.OnStart:       allotv1.Dependency_EVENT_START,
		job.OnEachSuccess: allotv1.Dependency_EVENT_EACH_SUCCESS,
	}
)

// writeConditions sets the fields that say when a job may begin.
func writeConditions(message *allotv1.JobSpec, spec *job.Spec) {
	message.When, message.AnyDependency, message.Singleton = whens[spec.When], spec.AnyDependency, spec.Singleton
	message.NotBefore, message.Paused = TimeToAPI(spec.NotBefore), spec.Paused
	for _, d := range spec.Dependencies {
		m := &allotv1.Dependency{Job: int64(d.Job), On: events[d.On]}
		if d.Element != nil {
			m.Element = new(clamp(*d.Element))
		}
		if d.Delay != 0 {
			m.Delay = durationpb.New(d.Delay)
		}
		message.Dependencies = append(message.Dependencies, m)
	}
}

// readConditions is the inverse of writeConditions.
func readConditions(spec *job.Spec, message *allotv1.JobSpec) (err error) {
	spec.AnyDependency, spec.Singleton = message.GetAnyDependency(), message.GetSingleton()
	spec.NotBefore, spec.Paused = TimeFromAPI(message.GetNotBefore()), message.GetPaused()
	for _, m := range message.GetDependencies() {
		d := job.Dependency{Job: job.ID(m.Job), Delay: m.Delay.AsDuration()}
		if m.Element != nil {
			d.Element = new(int(*m.Element))
		}
		d.On, err = choiceFromAPI[job.Event]("a dependency's event", events, m.On)
		if err != nil {
			return err
		}
		spec.Dependencies = append(spec.Dependencies, d)
	}
	spec.When, err = choiceFromAPI[job.When]("when", whens, message.GetWhen())
	return err
}
