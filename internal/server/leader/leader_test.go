package leader

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/sched"
)

// fixture is an leader, and its store. What takes faults to show is left to package faultsim.
type fixture struct {
	*Leader
	t       *testing.T
	failure error
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t}
	f.Leader = New(f, sched.DefaultConfig(), time.Unix(1e9, 0), state.Stored{})
	return f
}

func (f *fixture) Save(*state.Ready) error                 { return f.failure }
func (f *fixture) JobByKey(string, string) (job.ID, error) { return 0, nil }

func (f *fixture) step() state.Ready {
	f.t.Helper()
	f.Core.Schedule()
	ready, err := f.Commit()
	if err != nil {
		f.t.Fatal(err)
	}
	return ready
}

func (f *fixture) submit(user string, stage job.Stage) {
	f.t.Helper()
	stage.Command, stage.WaitForNodes = []string{"run"}, true
	if _, err := f.Submit(sched.Submission{Owner: queue.User{Name: user}, Spec: &job.Spec{Stages: []job.Stage{stage}}}); err != nil {
		f.t.Fatal(err)
	}
}

type peer struct {
	*Session
	closed error
}

func (p *peer) Wake()             {}
func (p *peer) Close(cause error) { p.closed = cause }

func (p *peer) read() (messages []*wire.ServerMessage) {
	_ = p.Send(func(m *wire.ServerMessage) error {
		messages = append(messages, m)
		return nil
	})
	return messages
}

func (f *fixture) open() *peer {
	p := new(peer)
	p.Session = f.Open("n", time.Minute, p)
	return p
}

func offer(users ...string) *wire.Join {
	return &wire.Join{Cpus: int64(resource.Whole(4)), Incarnation: "l", Users: users}
}

func (f *fixture) join(users ...string) *peer {
	f.t.Helper()
	p := f.open()
	if _, err := f.Join(p.Session, offer(users...)); err != nil {
		f.t.Fatal(err)
	}
	return p
}

func TestARenewalIsEchoedOnlyWhileTheServerLeads(t *testing.T) {
	f := newFixture(t)
	p := f.join()
	f.step()
	f.Hear(p.Session, &wire.WorkerMessage{Renewal: 7})
	if early := p.read(); early != nil {
		t.Errorf("before the commit it was told %v", early)
	}
	f.step()
	if got := p.read(); len(got) != 1 || got[0].Renewed != 7 {
		t.Errorf("got %v, want the echo of 7", got)
	}

	f.failure = errors.New("deposed")
	f.Hear(p.Session, &wire.WorkerMessage{Renewal: 8})
	if _, err := f.Commit(); !errors.Is(err, f.failure) || p.read() != nil {
		t.Errorf("a deposed server got %v, and must have sent nothing", err)
	}
}

func TestANodeGetsOnlyItsUsersTasks(t *testing.T) {
	f := newFixture(t)
	p := f.join("u2", "u1")
	f.submit("u3", job.NewStage("main"))
	f.submit("u1", job.NewStage("main"))
	f.step()
	if got := p.read(); len(got) != 1 || len(got[0].Orders) != 1 || got[0].Orders[0].Launch.User != "u1" {
		t.Errorf("got %v, want one order, for u1", got)
	}
}

func TestAJoinThatWasOvertakenChangesNothing(t *testing.T) {
	f := newFixture(t)
	late := f.open()
	current := f.join()
	_, err := f.Join(late.Session, offer())
	if connect.CodeOf(err) != connect.CodeUnavailable || current.closed != nil || f.Session("n") != current.Session {
		t.Errorf("the late join got %v, and the current session %v", err, current.closed)
	}
}

func TestASecondWorkerProbesTheFirst(t *testing.T) {
	f := newFixture(t)
	first := f.join()
	_, err := f.Join(f.open().Session, &wire.Join{Incarnation: "other"})
	f.step()
	if got := first.read(); connect.CodeOf(err) != connect.CodeAlreadyExists || len(got) != 1 || first.closed != nil {
		t.Errorf("the second got %v; the first got %v, and %v", err, got, first.closed)
	}
}

func TestAnOversizedJoinIsRefused(t *testing.T) {
	labels, users := map[string]string{}, []string{}
	for i := range maxUsers + 1 {
		labels[fmt.Sprint(i)], users = "", append(users, fmt.Sprint(i))
	}
	f := newFixture(t)
	for want, join := range map[string]*wire.Join{
		"256 labels":      {Labels: labels},
		"10000 users":     {Users: users},
		"250000 attempts": {Attempts: make([]int64, maxAttempts+1)},
		"1024 bytes":      {Host: strings.Repeat("h", maxTextBytes+1)},
		"UTF-8":           {Users: []string{"a\x00"}},
	} {
		if _, err := f.Join(f.open().Session, join); connect.CodeOf(err) != connect.CodeInvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal that names %s", err, want)
		}
	}
	if CheckName(strings.Repeat("n", maxNameBytes)) != nil || CheckName(strings.Repeat("n", maxNameBytes+1)) == nil || CheckName("") == nil {
		t.Errorf("a name has 1 to %d bytes", maxNameBytes)
	}
}

func TestWhatAWorkerReportsIsBounded(t *testing.T) {
	f := newFixture(t)
	p := f.join()
	gang := job.NewStage("main")
	gang.Gang, gang.Sweep.Count = true, 2
	f.submit("u", gang)
	f.step()
	f.Hear(p.Session, &wire.WorkerMessage{Ports: []*wire.Port{{Attempt: 1, Port: -1}, {Attempt: 1, Port: maxPort + 1}}})
	if ready := f.step(); ready.HasRecords() {
		t.Errorf("a port that cannot be was stored: %+v", ready.Stages)
	}
	f.Hear(p.Session, &wire.WorkerMessage{Results: []*wire.Result{{Attempt: 1, Ending: wire.Ending_ENDING_EXITED, Note: strings.Repeat("x", 1<<20)}}})
	if note := f.step().Attempts[0].Note; len(note) != maxNoteBytes+len("...") {
		t.Errorf("a note of %d bytes was stored", len(note))
	}
}

func TestAWorkerThatDoesNotReadLosesItsSession(t *testing.T) {
	f := newFixture(t)
	p := f.join()
	flood := &wire.WorkerMessage{Results: make([]*wire.Result, 1000)}
	for i := range flood.Results {
		flood.Results[i] = &wire.Result{Attempt: int64(i)}
	}
	for range maxUnsent/len(flood.Results) + 3 {
		f.Hear(p.Session, flood)
		f.step()
	}
	if kept := p.read(); connect.CodeOf(p.closed) != connect.CodeResourceExhausted || kept != nil {
		t.Errorf("the session ended with %v, and %d messages were kept", p.closed, len(kept))
	}
}
