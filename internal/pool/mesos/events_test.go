package mesos

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/pool"
)

func decodeEvent(text []byte) (event, error) {
	return readEvent(bufio.NewReader(bytes.NewReader(fmt.Appendf(nil, "%d\n%s", len(text), text))))
}

func mustDecode(t *testing.T, text string) event {
	t.Helper()
	e, err := decodeEvent([]byte(text))
	expect.OK(t, err)
	return e
}

func asJSON[T any](t *testing.T, value T) string {
	t.Helper()
	text, err := json.Marshal(value)
	expect.OK(t, err)
	return string(text)
}

// waitingFramework has asked for offers for the given workers.
func waitingFramework(workers ...pool.Worker) *framework {
	f := &framework{settings: Settings{Roles: []string{"*"}, AllotPath: "/allot"}, tasks: map[string]*task{}}
	for _, w := range workers {
		f.start(&request{Worker: w})
	}
	f.plan(time.Time{})
	return f
}

func published(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("ALLOT_TEST_DATA")
	if dir == "" {
		t.Skip("ALLOT_TEST_DATA is not set")
	}
	text, err := os.ReadFile(filepath.Join(dir, "mesos-events", name+".json"))
	expect.OK(t, err)
	return string(text)
}

func TestPublishedEvents(t *testing.T) {
	subscribed := mustDecode(t, published(t, "subscribed")).Subscribed
	expect.Equal(t, "framework", subscribed.FrameworkID.Value, "12220-3440-12532-2345")
	expect.Equal(t, "heartbeat", subscribed.Heartbeat, 15)
	expect.Equal(t, "rescinded", mustDecode(t, published(t, "rescind")).Rescind.OfferID.Value, "12214-23523-O235235")
	expect.Equal(t, "heartbeat", mustDecode(t, published(t, "heartbeat")), event{})
	expect.Equal(t, "failure", mustDecode(t, published(t, "failure")), event{})

	var portions []portion
	expect.OK(t, json.Unmarshal([]byte(published(t, "resources-allocation-info")), &portions))
	expect.Equal(t, "resources", asJSON(t, portions), `[{"name":"cpus","type":"SCALAR","scalar":{"value":0.1},"allocation_info":{"role":"*"}},`+
		`{"name":"mem","type":"SCALAR","scalar":{"value":32},"allocation_info":{"role":"*"}}]`)

}

func TestPublishedOffers(t *testing.T) {
	f := waitingFramework(worker("a", 2, 484), worker("b", 2, 484), worker("c", 2, 484), worker("d", 2, 484))
	f.handle(mustDecode(t, published(t, "offers-two-agents")))
	calls := f.plan(time.Time{})
	expect.Equal(t, "calls", len(calls), 2)
	launched := calls[0].Accept.Operations[0].Launch.TaskInfos
	expect.Equal(t, "workers on 7.9 CPUs", len(launched), 3)
	expect.Equal(t, "agent", launched[0].AgentID.Value, "7037ef03-cbef-4e11-aac6-d662a5ef4179-S0")
	expect.Equal(t, "resources", asJSON(t, launched[0].Resources),
		`[{"name":"cpus","type":"SCALAR","scalar":{"value":2},"role":"*"},{"name":"mem","type":"SCALAR","scalar":{"value":484},"role":"*"}]`)

	expect.Equal(t, "declined", calls[1].Decline.OfferIDs, []id{{"4dca24e0-63bf-4505-8023-f544de0842d6-O3"}})
	expect.Equal(t, "reason", f.list()[0].Reason, "no offer fits; the last was of agent.example: it has 0.5 cpus, and a worker needs 2")
}

func TestPublishedUpdates(t *testing.T) {
	for name, want := range map[string]struct {
		phase         pool.Phase
		reason, calls string
	}{
		"running": {pool.Running, "", `[{"type":"ACKNOWLEDGE","acknowledge":{"task_id":{"value":"1"},` +
			`"agent_id":{"value":"d4bd102f-e25f-46dc-bb5d-8b10bca133d8-S0"},"uuid":"ycLTRBo8TjKFTrh4vsBERg=="}}]`},
		"finished":      {pool.Ended, "TASK_FINISHED: Container exited with status 0", "null"},
		"exit-137":      {pool.Ended, "TASK_FAILED: Container exited with status 137", "null"},
		"launch-failed": {pool.Ended, "TASK_FAILED (REASON_CONTAINER_LAUNCH_FAILED): Failed to launch container", "null"},
	} {
		f, e := waitingFramework(), mustDecode(t, published(t, "update-"+name))
		f.suppressed, f.tasks[e.Update.Status.TaskID.Value] = true, &task{phase: pool.Pending}
		f.handle(e)
		if got := f.list()[0]; got.Phase != want.phase || !strings.HasPrefix(got.Reason, want.reason) {
			t.Errorf("%s gave %+v", name, got)
		}
		expect.Equal(t, name, asJSON(t, f.plan(time.Time{})), want.calls)
	}
}

func TestATaskIsDeadOnlyIfItCannotComeBack(t *testing.T) {
	for state, want := range map[string]bool{
		"TASK_KILLED": true, "TASK_FAILED": true, "TASK_GONE": true,
		"TASK_KILLING": false, "TASK_UNREACHABLE": false, "TASK_LOST": false, "TASK_GONE_BY_OPERATOR": false,
	} {
		f := waitingFramework()
		f.tasks["a.1"] = &task{phase: pool.Running}
		f.handle(mustDecode(t, `{"type":"UPDATE","update":{"status":{"task_id":{"value":"a.1"},"state":"`+state+`"}}}`))
		expect.Equal(t, state, f.list()[0].Dead, want)
	}
}

const smallOffer = `{"type":"OFFERS","offers":{"offers":[{"id":{"value":"o"},"agent_id":{"value":"a"},"hostname":"h",
	"attributes":[{"name":"rack","type":"SCALAR","scalar":{"value":3}}],
	"unavailability":{"start":{"nanoseconds":1000000000},"duration":{"nanoseconds":1000000000}},
	"resources":[{"name":"cpus","type":"SCALAR","scalar":{"value":0.3}},{"name":"mem","type":"SCALAR","scalar":{"value":30}}]}]}}`

func TestOfferThatIsRescindedBeforeItsAnswerGetsNone(t *testing.T) {
	f := waitingFramework(worker("a", 0.1, 10))
	f.handle(mustDecode(t, smallOffer))
	f.handle(mustDecode(t, `{"type":"RESCIND","rescind":{"offer_id":{"value":"o"}}}`))
	expect.Equal(t, "calls", len(f.plan(time.Now())), 0)
}

func TestOfferThatComesJustBeforeItsWorkerIsKeptForIt(t *testing.T) {
	f := waitingFramework()
	f.handle(mustDecode(t, smallOffer))
	f.plan(time.Now())
	for _, name := range []string{"a", "b"} {
		f.start(&request{Worker: worker(name, 0.1, 10)})
		f.plan(time.Now())
	}
	f.early = false
	f.plan(time.Now())
	expect.Equal(t, "launched", len(f.tasks), 2)
}

func TestThreeTenthsFillAnOfferOfThreeTenths(t *testing.T) {
	f := waitingFramework(worker("a", 0.1, 10), worker("b", 0.1, 10), worker("c", 0.1, 10))
	f.settings.Attributes = map[string][]string{"rack": {"2", "3"}}
	f.handle(mustDecode(t, smallOffer)) // whose maintenance is over
	f.plan(time.Now())
	expect.Equal(t, "launched", len(f.tasks), 3)
}

func FuzzEvent(f *testing.F) {
	f.Add([]byte(smallOffer))
	f.Add([]byte(`{"type":"UPDATE","update":{"status":{"task_id":{"value":"a.1"},"state":"TASK_RUNNING","uuid":"AA=="}}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		e, err := decodeEvent(text)
		if err != nil {
			return
		}
		fw := waitingFramework(worker("a", 0.1, 10))
		fw.handle(e)
		unanswered := len(fw.offers)
		for _, c := range fw.plan(time.Now()) {
			for _, a := range []*answer{c.Accept, c.Decline} {
				if a != nil {
					unanswered -= len(a.OfferIDs)
				}
			}
			asJSON(t, c)
		}
		expect.Equal(t, "unanswered offers", unanswered, 0)
	})
}
