package job

// State is where a job, a stage or a task stands.
type State string

// The states. The last three are final until the job is retried.
const (
	Waiting   State = "waiting"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"

	// Absent is the state of a rank that its elastic gang does not want now. It is in no count.
	Absent State = "absent"
)

// Ended reports whether s is final.
func (s State) Ended() bool { return s == Succeeded || s == Failed || s == Cancelled }

// Outcome is what became of an attempt.
type Outcome string

// The outcomes. The last three spend no retry.
const (
	OutcomeRunning   Outcome = "running"
	OutcomeSucceeded Outcome = "succeeded"
	OutcomeFailed    Outcome = "failed"
	OutcomeCancelled Outcome = "cancelled"
	OutcomeEvicted   Outcome = "evicted"
	OutcomeLost      Outcome = "lost"
	OutcomeRequeued  Outcome = "requeued" // on request, or as on_timeout or requeue_on asks
)

// ExitKilled is the exit code of a process that got SIGKILL, as a shell reports it.
const ExitKilled = 128 + 9

// Counts is the number of tasks in each state.
type Counts struct {
	Waiting, Running, Succeeded, Failed, Cancelled int
}

// Plus returns the sum of c and other.
func (c Counts) Plus(other Counts) Counts {
	return Counts{
		c.Waiting + other.Waiting, c.Running + other.Running,
		c.Succeeded + other.Succeeded, c.Failed + other.Failed, c.Cancelled + other.Cancelled,
	}
}

// Total returns the number of tasks in any state.
func (c Counts) Total() int { return c.Waiting + c.Running + c.Succeeded + c.Failed + c.Cancelled }

// Move records that n tasks went from one state to another.
func (c *Counts) Move(n int, from, to State) {
	if from != Absent {
		*c.of(from) -= n
	}
	if to != Absent {
		*c.of(to) += n
	}
}

func (c *Counts) of(state State) *int {
	switch state {
	case Waiting:
		return &c.Waiting
	case Running:
		return &c.Running
	case Succeeded:
		return &c.Succeeded
	case Failed:
		return &c.Failed
	case Cancelled:
		return &c.Cancelled
	default:
		panic("job: no count of the state " + state)
	}
}
