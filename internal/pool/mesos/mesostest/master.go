// Package mesostest is a stand-in for a Mesos master and its agents, written from
// the v1 protos and the master's source, and sharing no code with allot's framework.
// It fails the test over anything that a master would refuse or silently ignore.
package mesostest

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
)

const streamHeader = "Mesos-Stream-Id"

// object is a JSON object in an event.
type object map[string]any

func id(value string) object { return object{"value": value} }

// Options are a master's and its agents' flags.
type Options struct {
	Principal, Secret string // if set, every call must bear them
	// Heartbeat is the interval, in seconds, that the master announces. It sends no further heartbeats, so
	// a short interval makes it a master that has fallen silent.
	Heartbeat float64
	// AgentEnv, if set, has agents really run each task's command, in this environment.
	AgentEnv []string
}

// Master serves one framework at a time.
type Master struct {
	URL     string
	tb      testing.TB
	options Options

	mu         sync.Mutex
	serial     int
	calls      []Call
	faults     []string
	framework  FrameworkInfo // with no id while there is none
	removed    []string      // framework ids
	stream     *stream       // nil while it is not subscribed
	oldStreams []string
	suppressed bool
	losing     string // the type of call to lose next

	agents    []*agent
	offers    map[string]*offer
	tasks     map[string]*task
	processes sync.WaitGroup
}

type stream struct {
	id      string
	records chan []byte
}

// Start serves on loopback until the end of the test.
func Start(tb testing.TB, options Options) *Master {
	m := &Master{tb: tb, options: options, offers: map[string]*offer{}, tasks: map[string]*task{}}
	server := httptest.NewServer(http.HandlerFunc(m.serve))
	m.URL = server.URL
	tb.Cleanup(func() {
		m.Remove()
		server.Close()
		m.processes.Wait()
		for _, fault := range m.TakeFaults() {
			tb.Errorf("the Mesos master: %s", fault)
		}
	})
	return m
}

// Standby returns the address of a master that only redirects to this one. format
// makes the Location of the leader's host and port.
func (m *Master) Standby(format string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", fmt.Sprintf(format, strings.TrimPrefix(m.URL, "http://")))
		w.WriteHeader(http.StatusTemporaryRedirect)
	}))
	m.tb.Cleanup(server.Close)
	return server.URL
}

func (m *Master) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

func (m *Master) next(prefix string) string {
	m.serial++
	return fmt.Sprint(prefix, m.serial)
}

// TakeFaults returns what the framework has done wrong, which then does not fail the test.
func (m *Master) TakeFaults() (faults []string) {
	defer m.lock()()
	faults, m.faults = m.faults, nil
	return faults
}

// Calls returns those of one type that were received.
func (m *Master) Calls(callType string) []Call {
	defer m.lock()()
	return slices.DeleteFunc(slices.Clone(m.calls), func(c Call) bool { return c.Type != callType })
}

// Subscribed reports whether a framework is connected.
func (m *Master) Subscribed() bool {
	defer m.lock()()
	return m.stream != nil
}

// Suppressed reports whether a connected framework wants no offers.
func (m *Master) Suppressed() bool {
	defer m.lock()()
	return m.stream != nil && m.suppressed
}

// Lose makes the master accept the next call of a type, and then not act on it.
func (m *Master) Lose(callType string) {
	defer m.lock()()
	m.losing = callType
}

// HangUp closes the stream, as a failover does.
func (m *Master) HangUp() {
	defer m.lock()()
	m.hangUp()
}

// Remove ends the framework and its tasks, as its failover timeout does.
func (m *Master) Remove() {
	defer m.lock()()
	m.remove()
}

func (m *Master) hangUp() {
	if m.stream != nil {
		close(m.stream.records)
		m.stream, m.oldStreams = nil, append(m.oldStreams, m.stream.id)
	}
	for _, o := range m.offers {
		o.open = false
	}
}

func (m *Master) remove() {
	m.hangUp()
	for _, t := range m.tasks {
		m.end(t, "TASK_KILLED", "REASON_FRAMEWORK_REMOVED", "")
	}
	m.removed, m.framework, m.tasks = append(m.removed, m.framework.ID.Value), FrameworkInfo{}, map[string]*task{}
}

func record(eventType string, body object) []byte {
	text, _ := json.Marshal(object{"type": eventType, strings.ToLower(eventType): body})
	return fmt.Appendf(nil, "%d\n%s", len(text), text)
}

func (m *Master) send(eventType string, body object) {
	if m.stream != nil {
		m.stream.records <- record(eventType, body)
	}
}

var errNotSubscribed = errors.New("the framework is not subscribed")

func (m *Master) serve(w http.ResponseWriter, r *http.Request) {
	if name, secret, _ := r.BasicAuth(); m.options.Secret != "" && (name != m.options.Principal || secret != m.options.Secret) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	switch s, err := m.receive(r, body); {
	case errors.Is(err, errNotSubscribed):
		http.Error(w, err.Error(), http.StatusForbidden)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case s == nil:
		w.WriteHeader(http.StatusAccepted)
	default:
		m.writeStream(w, r, s)
	}
}

// writeStream sends each record in two chunks, since their boundaries mean nothing.
func (m *Master) writeStream(w http.ResponseWriter, r *http.Request, s *stream) {
	w.Header().Set(streamHeader, s.id)
	w.Header().Set("Content-Type", "application/json")
	for {
		select {
		case record, open := <-s.records:
			if !open {
				return
			}
			for _, part := range [][]byte{record[:1], record[1:]} {
				_, _ = w.Write(part) // a broken connection ends r's context
				_ = http.NewResponseController(w).Flush()
			}
		case <-r.Context().Done():
			defer m.lock()()
			if m.stream == s && m.framework.FailoverTimeout == 0 {
				m.remove()
			} else if m.stream == s {
				m.hangUp()
			}
			return
		}
	}
}

func decode(r *http.Request, body []byte) (call Call, err error) {
	if r.Method != http.MethodPost || r.URL.Path != "/api/v1/scheduler" {
		return call, fmt.Errorf("there is no %s %s", r.Method, r.URL.Path)
	}
	for _, header := range []string{"Content-Type", "Accept"} {
		if value := r.Header.Get(header); value != "application/json" {
			return call, fmt.Errorf("%s is %q", header, value)
		}
	}
	var tree object
	if err := json.Unmarshal(body, &tree); err != nil {
		return call, err
	}
	if err := errors.Join(conform(map[string]any(tree), "Call", "Call"), json.Unmarshal(body, &call)); err != nil {
		return call, err
	}
	part := strings.ToLower(call.Type)
	if tree[part] == nil && !slices.Contains([]string{"teardown", "revive", "suppress"}, part) {
		return call, fmt.Errorf("expecting %q to be present", part)
	}
	return call, nil
}

// receive returns a stream for a SUBSCRIBE.
func (m *Master) receive(r *http.Request, body []byte) (s *stream, err error) {
	defer m.lock()()
	call, err := decode(r, body)
	switch streamID := r.Header.Get(streamHeader); {
	case err != nil:
	case call.Type == "SUBSCRIBE" && streamID != "":
		err = errors.New("a SUBSCRIBE has a stream id")
	case call.Type == "SUBSCRIBE":
		s, err = m.subscribe(call)
	case slices.Contains(m.oldStreams, streamID): // not a fault: the framework may not know yet that its stream has ended
		return nil, errNotSubscribed
	case m.stream == nil || streamID != m.stream.id:
		err = fmt.Errorf("the stream id %q is not the framework's", streamID)
	case call.FrameworkID != m.framework.ID:
		err = fmt.Errorf("the framework %q cannot be found", call.FrameworkID.Value)
	case call.Type == m.losing:
		m.losing = ""
	default:
		err = m.handle(call)
	}
	if err != nil {
		m.faults = append(m.faults, err.Error())
		return nil, err
	}
	m.calls = append(m.calls, call)
	m.allocate()
	return s, nil
}

func (m *Master) subscribe(call Call) (*stream, error) {
	info, suppressed := call.Subscribe.Info, call.Subscribe.SuppressedRoles
	s := &stream{rand.Text(), make(chan []byte, 10_000)}
	switch {
	case info.ID != call.FrameworkID:
		return nil, errors.New("framework_id differs from subscribe.framework_info.id")
	case m.options.Secret != "" && info.Principal != m.options.Principal:
		return nil, errors.New("the authenticated principal is not that of framework_info")
	case len(info.Roles) == 0 || !info.can("MULTI_ROLE"):
		return nil, errors.New("a framework needs roles, and those need MULTI_ROLE")
	case !info.can("RESERVATION_REFINEMENT") || !info.can("PARTITION_AWARE"):
		return nil, errors.New("the stand-in speaks only to frameworks with RESERVATION_REFINEMENT and PARTITION_AWARE")
	case len(suppressed) > 0 && !reflect.DeepEqual(suppressed, info.Roles):
		return nil, errors.New("the stand-in suppresses all of a framework's roles, or none")
	case info.ID.Value != "" && slices.Contains(m.removed, info.ID.Value):
		s.records <- record("ERROR", object{"message": "Framework has been removed"})
		close(s.records)
		return s, nil
	case info.ID != m.framework.ID:
		return nil, fmt.Errorf("the framework is %q, and would be left behind by %q", m.framework.ID.Value, info.ID.Value)
	case info.ID.Value == "":
		info.ID.Value = m.next("framework-")
	}
	m.send("ERROR", object{"message": "Framework failed over"})
	m.hangUp()
	m.framework, m.stream, m.suppressed = info, s, len(suppressed) > 0
	subscribed := object{"framework_id": id(info.ID.Value), "master_info": object{"id": "master", "ip": 16777343, "port": 5050}}
	if m.options.Heartbeat > 0 {
		subscribed["heartbeat_interval_seconds"] = m.options.Heartbeat
	}
	m.send("SUBSCRIBED", subscribed)
	m.send("HEARTBEAT", nil)
	m.send("SOMETHING_NEW", object{"from": "a later release"})
	for _, t := range m.tasks {
		m.deliver(t)
	}
	return s, nil
}

func (m *Master) handle(call Call) error {
	switch call.Type {
	case "TEARDOWN":
		m.remove()
	case "SUPPRESS":
		m.suppressed = true
	case "REVIVE":
		m.suppressed = false
		for _, a := range m.agents {
			a.filters = nil
		}
	case "ACCEPT":
		return m.answer(call.Accept)
	case "DECLINE":
		return m.answer(call.Decline)
	case "KILL":
		m.kill(*call.Kill)
	case "ACKNOWLEDGE":
		return m.acknowledge(*call.Acknowledge)
	case "RECONCILE":
		m.reconcile(call.Reconcile.Tasks)
	}
	return nil
}
