package mesos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/pool/mesos/mesostest"
)

type (
	agent     = mesostest.Agent
	resources = mesostest.Resources
)

var roomy = agent{ID: "roomy", Resources: resources{"cpus": 64, "mem": 64000}}

func worker(name string, cpus float64, memory resource.MiB) pool.Worker {
	return pool.Worker{
		Name: name, Args: []string{"worker", "--label", "a=$(b) c"}, Env: map[string]string{"ALLOT_TOKEN": "secret"},
		Size: pool.Size{CPUs: resource.Amount(math.Round(cpus * float64(resource.One))), Memory: memory},
	}
}

type storage struct {
	sync.Mutex
	text   string
	broken bool
}

func (m *storage) Load() string {
	m.Lock()
	defer m.Unlock()
	return m.text
}

func (m *storage) Save(_ context.Context, text string) error {
	m.Lock()
	defer m.Unlock()
	if m.broken {
		return errors.New("the disk is full")
	}
	m.text = text
	return nil
}

// rig is a pool on a stand-in master.
type rig struct {
	*testing.T
	master   *mesostest.Master
	settings Settings
	storage  storage
	engine   *Engine
}

func newRig(t *testing.T, options mesostest.Options) *rig {
	t.Parallel()
	master := mesostest.Start(t, options)
	return &rig{T: t, master: master, settings: Settings{
		Masters: []string{master.URL}, Roles: []string{"ml"}, FailoverTimeout: time.Hour, User: "u", AllotPath: "/opt/allot",
	}}
}

// open starts an engine, as a new server would.
func (r *rig) open() *rig {
	engine, err := New(r.settings, pool.Host{Pool: "p", Cluster: "c", Storage: &r.storage, Changed: func() {}, Log: slog.New(slog.DiscardHandler)})
	expect.OK(r.T, err)
	r.Cleanup(engine.Close)
	r.engine = engine
	return r
}

func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s; the list is %s", what, r.list())
		}
	}
}

func (r *rig) list() string {
	list, err := r.engine.List(r.Context())
	if err != nil {
		return err.Error()
	}
	shown := []string{}
	for _, status := range list {
		shown = append(shown, fmt.Sprintf("{%s %s %s}", status.Name, status.Phase, status.Reason))
	}
	return fmt.Sprint(shown)
}

func (r *rig) lists(text string) {
	r.Helper()
	r.await(text, func() bool { return strings.Contains(r.list(), text) })
}

func (r *rig) start(workers ...pool.Worker) {
	r.Helper()
	for _, w := range workers {
		expect.OK(r.T, r.engine.Start(r.Context(), w))
	}
	r.await("REVIVE", func() bool { return len(r.master.Calls("REVIVE")) > 0 })
}

// run has workers a, b and so on running, with every update acknowledged.
func (r *rig) run(names ...string) {
	r.Helper()
	r.master.AddAgents(roomy)
	for _, name := range names {
		r.start(worker(name, 1, 100))
		r.lists("{" + name + " running }")
	}
	r.await("acknowledgements", func() bool { return r.master.Unacknowledged() == 0 })
}

// stop calls Stop as a pool does: until the worker is no longer listed.
func (r *rig) stop(name string) {
	r.Helper()
	r.await(name+" to go", func() bool {
		expect.OK(r.T, r.engine.Stop(r.Context(), name))
		return strings.HasPrefix(r.list(), "[") && !strings.Contains(r.list(), "{"+name+" ")
	})
}

func TestWorkerFromOfferToEnd(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	expect.Equal(t, "list", r.list(), "[]")
	expect.Equal(t, "suppressed while idle", r.master.Suppressed(), true)
	info := r.master.Calls("SUBSCRIBE")[0].Subscribe.Info
	expect.Equal(t, "framework", fmt.Sprint(info.Name, " ", info.User, info.Roles, info.FailoverTimeout, info.Checkpoint), "allot-c-p u[ml] 3600 true")

	r.start(worker("a", 2, 484))
	r.lists("[{a pending Mesos has made no offer to the role ml}]")
	short := r.master.Offer(agent{ID: "short", Resources: resources{"cpus": 4, "mem": 483}})
	r.lists("[{a pending no offer fits; the last was of short.example: it has 483 mem, and a worker needs 484}]")
	r.master.AddAgents(roomy)
	r.lists("[{a running }]")
	r.await("SUPPRESS", r.master.Suppressed)
	expect.Equal(t, "declines", r.master.Answers("DECLINE")[short[0]], 1)

	task := r.master.Running()["a"]
	expect.Equal(t, "resources", task.Taken(), resources{"cpus": 2, "mem": 484})
	expect.Equal(t, "command", append([]string{task.Command.Value}, task.Command.Arguments...), []string{"/opt/allot", "/opt/allot", "worker", "--label", "a=$(b) c"})
	expect.Equal(t, "user", task.Command.User, "u")
	variables := task.Command.Environment.Variables
	entry, err := variables[0].Resolve()
	expect.Equal(t, "environment", fmt.Sprintf("%d %s %s %v", len(variables), variables[0].Type, entry, err), "1 SECRET ALLOT_TOKEN=secret <nil>")
	expect.Equal(t, "grace", task.Grace(), pool.Grace)
	expect.Equal(t, "stored", r.storage.Load(), `{"framework_id":"framework-1","agents":{"a.1":"roomy"}}`)

	r.master.Lose("KILL")
	r.stop("a")
	r.await("acknowledgements", func() bool { return r.master.Unacknowledged() == 0 })
	expect.Equal(t, "running", len(r.master.Running()), 0)
	expect.Equal(t, "stored", r.storage.Load(), `{"framework_id":"framework-1"}`)
}

func TestWorkerThatIsStoppedWhileItWaitsIsNotLaunched(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.start(worker("a", 1, 100))
	r.stop("a")
	r.await("SUPPRESS", r.master.Suppressed)
	late := r.master.Offer(roomy)
	r.await("DECLINE", func() bool { return r.master.Answers("DECLINE")[late[0]] == 1 })
	expect.Equal(t, "list", r.list(), "[]")
}

func TestDeclinedOfferComesBackForASmallerWorker(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.master.AddAgents(roomy)
	r.start(worker("a", 100, 100))
	r.lists("it has 64 cpus")
	r.start(worker("b", 1, 100))
	r.lists("{b running }")
	r.stop("b")
	r.lists("[{a pending")
}

func TestGPUsAndReservations(t *testing.T) {
	r := newRig(t, mesostest.Options{})
	r.settings.Image, r.settings.AllotURI = "example/torch", "https://files.example/allot-linux"
	w := worker("a", 3.0001, 100)
	w.Size.Devices = []pool.Devices{{Name: "fpga", Count: 1}, {Name: resource.GPU, Count: 2}}
	r.open().start(w)
	r.master.AddAgents(roomy, agent{ID: "g", Resources: resources{"cpus": 8, "cpus(ml)": 2, "mem": 500, "gpus": 4, "gpus(ml)": 1, "fpga": 2}})
	r.lists("[{a running }]")

	task := r.master.Running()["a"]
	expect.Equal(t, "resources", task.Taken(), resources{"cpus(ml)": 2, "cpus": 1.001, "mem": 100, "gpus(ml)": 1, "gpus": 1, "fpga": 1})
	expect.Equal(t, "image", task.Container.Mesos.Image.Docker.Name, "example/torch")
	expect.Equal(t, "uris", fmt.Sprint(task.Command.URIs), "[{https://files.example/allot-linux true allot}]")
	expect.Equal(t, "arguments", task.Command.Arguments[3:], []string{"allot", "worker", "--label", "a=$(b) c", "--container"})
}

func TestAttributesAndMaintenance(t *testing.T) {
	r := newRig(t, mesostest.Options{})
	r.settings.Attributes = map[string][]string{"zone": {"x", "y"}}
	r.open().start(worker("a", 1, 100))
	offered := roomy
	offered.Attributes = map[string]string{"zone": "z"}
	r.master.Offer(offered)
	r.lists(`its attribute zone is not one of ["x" "y"]`)

	offered.Attributes, offered.Maintenance = map[string]string{"zone": "y"}, time.Now().Add(time.Minute)
	r.master.Offer(offered)
	r.lists("it is under maintenance from")

	offered.Maintenance = time.Date(2200, 1, 2, 3, 4, 5, 0, time.UTC)
	r.master.Offer(offered)
	r.lists("[{a running }]")
	expect.Equal(t, "arguments", r.master.Running()["a"].Command.Arguments[4:], []string{"--until", "2200-01-02T03:04:05Z"})
}

func TestLaunchOnARescindedOfferIsMadeAgain(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	fickle := roomy
	fickle.Rescinds = true
	r.master.AddAgents(fickle)
	r.start(worker("a", 1, 100))
	r.lists("[{a running }]")
	expect.Equal(t, "task", r.master.Running()["a"].TaskID.Value, "a.2")
}

func TestLostLaunchIsFoundOut(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.master.Lose("ACCEPT")
	r.master.AddAgents(roomy)
	r.start(worker("a", 1, 100))
	r.lists("[{a ended TASK_UNKNOWN}]")
	r.stop("a")
}

func TestATaskPastItsDiskQuotaSaysSo(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.run("a")
	r.master.Fail("a", "REASON_CONTAINER_LIMITATION_DISK", "Disk usage (2GB) exceeds quota (1GB)")
	r.lists("[{a ended TASK_FAILED (REASON_CONTAINER_LIMITATION_DISK): Disk usage (2GB) exceeds quota (1GB)}]")
	expect.Equal(t, "the shortage", expect.Value(r.engine.List(t.Context()))[0].Shortage, state.OutOfDisk)
}

func TestFailureHasMesossWords(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.run("a")
	r.master.Fail("a", "REASON_CONTAINER_LIMITATION_MEMORY", "Memory limit exceeded\n")
	r.lists("[{a ended TASK_FAILED (REASON_CONTAINER_LIMITATION_MEMORY): Memory limit exceeded}]")
	expect.Equal(t, "out of memory", expect.Value(r.engine.List(t.Context()))[0].Shortage, state.OutOfMemory)
	r.stop("a")
	expect.Equal(t, "kills", len(r.master.Calls("KILL")), 0)
}

func TestTaskThatComesBackIsListedAgain(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.run("a")
	r.master.SetReachable("a", false)
	r.lists("[{a ended TASK_UNREACHABLE")
	r.stop("a")
	r.await("KILL", func() bool { return len(r.master.Calls("KILL")) > 0 })
	r.master.SetReachable("a", true)
	r.lists("[{a running }]")
	r.stop("a")
	expect.Equal(t, "running", len(r.master.Running()), 0)
}

func TestNextServerTakesTheFrameworkOver(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.run("a", "b", "c")
	r.engine.Close()
	r.await("the hang-up", func() bool { return !r.master.Subscribed() })
	r.master.Fail("b", "", "Command exited with status 1")
	r.master.SetSilent("c", true)
	asked := len(r.master.Calls("RECONCILE"))

	r.open().lists("[{a running } {b ended TASK_FAILED: Command exited with status 1} {c running }]")
	expect.Equal(t, "framework", r.master.Calls("SUBSCRIBE")[1].FrameworkID.Value, "framework-1")
	r.await("a question about c alone", func() bool {
		return slices.ContainsFunc(r.master.Calls("RECONCILE")[asked:], func(c mesostest.Call) bool {
			return fmt.Sprint(c.Reconcile.Tasks) == "[{{c.1} {roomy} []}]"
		})
	})
	r.await("acknowledgements", func() bool { return r.master.Unacknowledged() == 0 })
}

func TestTaskThatWasNotStoredIsFound(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.run("a")
	r.engine.Close()
	r.storage.text = `{"framework_id":"framework-1"}` // as in an old backup
	r.open().lists("[{a running }]")
}

func TestNothingIsLaunchedThatCannotBeStored(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.start(worker("a", 1, 100))
	r.storage.Lock()
	r.storage.broken = true
	r.storage.Unlock()
	r.master.AddAgents(roomy)
	r.lists("the disk is full")
	expect.Equal(t, "launches", len(r.master.Calls("ACCEPT")), 0)
}

func TestWaitingGoesOnAfterTheMasterFailsOver(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.start(worker("a", 1, 100))
	r.master.HangUp()
	r.master.AddAgents(roomy)
	r.lists("[{a running }]")
}

func TestSilentMasterIsLeft(t *testing.T) {
	r := newRig(t, mesostest.Options{Heartbeat: 0.02}).open()
	r.lists("it has fallen silent")
	r.await("a new subscription", func() bool { return len(r.master.Calls("SUBSCRIBE")) > 1 })
}

func TestRemovedFrameworkIsMadeAnew(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	r.run("a")
	r.master.Remove()
	r.lists("[{a ended Framework has been removed}]")
	r.start(worker("b", 1, 100))
	r.lists("{b running }")
	if strings.Contains(r.storage.Load(), `"framework-1"`) {
		t.Errorf("the dead id is still stored: %s", r.storage.Load())
	}
}

func TestRetireTearsTheFrameworkDown(t *testing.T) {
	r := newRig(t, mesostest.Options{}).open()
	expect.OK(t, r.engine.Retire(t.Context()))
	expect.Equal(t, "teardowns", len(r.master.Calls("TEARDOWN")), 1)
	expect.Equal(t, "stored", r.storage.Load(), "")
}

func serverAnswering(t *testing.T, status int, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "//"+r.Host)
		http.Error(w, body, status)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestLeaderIsFoundAndGetsTheCredentials(t *testing.T) {
	for _, location := range []string{"//%s/api/v1/scheduler", "%s", "http://%s/master/api/v1/scheduler"} {
		t.Run(location, func(t *testing.T) {
			r := newRig(t, mesostest.Options{Principal: "allot", Secret: "open sesame"})
			r.settings.Principal, r.settings.SecretFile = "allot", filepath.Join(t.TempDir(), "secret")
			r.settings.Masters = []string{serverAnswering(t, http.StatusServiceUnavailable, "No leader elected"), r.master.Standby(location)}
			expect.OK(t, os.WriteFile(r.settings.SecretFile, []byte("wrong"), 0o600))
			r.open().lists("SUBSCRIBE got 401 Unauthorized")
			expect.OK(t, os.WriteFile(r.settings.SecretFile, []byte("\ufeffopen sesame\r\n"), 0o600))
			r.lists("[]")
			r.run("a")
		})
	}
}

func TestWrongAddressShowsWhatAnswered(t *testing.T) {
	for status, want := range map[int]string{
		http.StatusServiceUnavailable: "SUBSCRIBE got 503 Service Unavailable: its own words",
		http.StatusOK:                 "this is no Mesos master",
		http.StatusTemporaryRedirect:  "none leads",
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, mesostest.Options{})
			r.settings.Masters = []string{serverAnswering(t, status, "its own\nwords")}
			if err := r.open().engine.Start(t.Context(), worker("a", 1, 100)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}
