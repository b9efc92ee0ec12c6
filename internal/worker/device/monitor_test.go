package device

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// watched is a Monitor whose rounds the test makes itself. This process is its attempt 1.
type watched struct {
	*Monitor
	t    *testing.T
	last []Card
}

func watch(t *testing.T, inventory *Inventory, options ClaimOptions) *watched {
	t.Helper()
	claims, err := inventory.Claim(options)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, claims.Release()) })
	w := &watched{t: t}
	w.Monitor = NewMonitor(inventory, claims, w, slog.New(slog.NewTextHandler(t.Output(), nil)))
	w.rest = 0
	return w
}

func (w *watched) Sampled(sample []Card) { w.last = sample }
func (*watched) Changed()                {}

func (*watched) Owner(pid int) (job.AttemptID, bool) {
	if pid == os.Getpid() {
		return 1, true
	}
	return 0, pid == os.Getppid()
}

// want makes a round of each check, and expects conditions that begin as given.
func (w *watched) want(starts ...string) {
	w.t.Helper()
	w.sampleGPUs(w.t.Context())
	w.runScript(w.t.Context())
	w.probeClaims(w.t.Context())
	var got []string
	same := len(w.Conditions()) == len(starts)
	for i, c := range w.Conditions() {
		got = append(got, c.Device.Address+": "+c.Fault)
		switch {
		case c.Fault != "":
		case c.Drain != "":
			got[i] += "drain: " + c.Drain
		case c.Exclusive && c.Holder == "":
			got[i] += "exclusive"
		default:
			got[i] += fmt.Sprintf("%s by %s", c.Foreign, c.Holder)
		}
		same = same && strings.HasPrefix(got[i], starts[i])
	}
	if !same {
		w.t.Errorf("the conditions are %q, want %q", got, starts)
	}
}

func (w *watched) begin(id job.AttemptID, share resource.Amount, places ...int) error {
	var devices []resource.Device
	for _, i := range places {
		devices = append(devices, w.claims.Capacity.Devices[i])
	}
	_, err := w.Begin(id, Grant{Devices: devices, Share: share})
	return err
}

func TestLostGPUIsWithdrawnAlone(t *testing.T) {
	for _, old := range []bool{false, true} {
		t.Run(fmt.Sprint("old driver ", old), func(t *testing.T) {
			cards := smitest.Cards(4)
			host := installSMI(t, cards...)
			host.Change(func(s *smitest.State) { s.Old = old })
			w := watch(t, discover(t, Options{}), ClaimOptions{})
			w.want()
			host.Change(func(s *smitest.State) {
				s.Cards[2].Lost, s.Cards[3].Processes = true, []smitest.Process{{PID: os.Getppid(), MiB: 20480}}
			})
			w.want("2: it is lost: nvidia-smi says", fmt.Sprintf("3: 0.5 by pid %d (python) of ", os.Getppid()))
			wantEqual(t, []string{visibleVar + "=" + cards[3].UUID}, shown(w.inventory, "3"))
			host.Change(func(s *smitest.State) { s.Cards[2].Lost, s.Cards[3].Processes = false, nil })
			w.want()
			wantEqual(t, []string{visibleVar + "=3"}, shown(w.inventory, "3"))
		})
	}
}

func TestWhatIsAFault(t *testing.T) {
	says := []struct{ field, value, fault string }{
		{uncorrectedField, "2", ""}, // contained, since the driver asks for no action
		{"gpu_recovery_action", "Drain and Reset", `drain: the driver's recovery action is "Drain and Reset"`},
		{"gpu_recovery_action", "Drain P2P", "drain: "},
		{"gpu_recovery_action", "[Unknown Error]", ""},
		{"compute_mode", "Prohibited", "drain: its compute mode is Prohibited"},
		{"compute_mode", "Exclusive_Process", "exclusive"},
		{"compute_mode", "[N/A]", ""},
		{uncorrectedField, "[N/A]", ""},
		{uncorrectedField, "[Not Supported]", ""},
		{"remapped_rows.failure", "Yes", "it has faulty memory"},
		{"remapped_rows.failure", "1", "it has faulty memory"},
		{"gpu_recovery_action", "Reset", "the driver says that it needs a reset"},
		{"gpu_recovery_action", "Reboot", "the driver says that the host needs a reboot"},
		{"utilization.gpu", "[GPU requires reset]", "the driver says that it needs a reset"},
		{"utilization.gpu", "[Unknown Error]", ""},
		{"memory.used", "[GPU is lost]", "it is lost"},
		{"memory.used", "[Insufficient Permissions]", ""},
		{"uuid", "[GPU is lost]", "it is lost"},
	}
	host := installSMI(t, smitest.Cards(len(says))...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	var want []string
	host.Change(func(s *smitest.State) {
		for i, c := range says {
			s.Cards[i].Says = map[string]string{c.field: c.value}
			if c.fault != "" {
				want = append(want, fmt.Sprintf("%d: %s", i, c.fault))
			}
		}
	})
	w.want(want...)
}

func TestOnlyGPUThatVanishesIsLost(t *testing.T) {
	host := installSMI(t, smitest.Cards(1)...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	host.Change(func(s *smitest.State) { s.Cards = nil })
	w.want("0: it is lost: nvidia-smi says `No devices were found`")
}

func TestFailureOfTheWholeDriverChangesNothing(t *testing.T) {
	host := installSMI(t, smitest.Cards(2)...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	host.Change(func(s *smitest.State) { s.Cards[1].Recovery = "Reset" })
	w.want("1: the driver says")
	host.Change(func(s *smitest.State) { s.Broken = "Failed to initialize NVML: Driver/library version mismatch" })
	w.want("1: the driver says")
	w.want("1: the driver says")
	host.Change(func(s *smitest.State) { s.Broken, s.Hang = "", true })
	w.inventory.driver.(*nvidia).limits.time = 50 * time.Millisecond
	w.want("1: the driver says")
	w.want("1: the driver says")
}

func TestGPUThatHangsAloneIsWithdrawn(t *testing.T) {
	host := installSMI(t, smitest.Cards(2)...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	host.Change(func(s *smitest.State) { s.Cards[0].Hang = true })
	limit := &w.inventory.driver.(*nvidia).limits.time
	// The limit grows until this machine is quick enough for it.
	for *limit = 200 * time.Millisecond; len(w.Conditions()) == 0 && *limit < sampleLimit; *limit += *limit / 2 {
		w.sampleGPUs(t.Context())
	}
	if got := w.Conditions(); len(got) != 1 || got[0].Device.Address != "0" || !strings.Contains(got[0].Fault, "hangs") {
		t.Errorf("the conditions are %+v", got)
	}
	// It is now given less than the limit, so the other is still watched.
	*limit = time.Hour
	w.want("0: nvidia-smi hangs")
	host.Change(func(s *smitest.State) { s.Cards[0].Hang = false })
	for range 10 {
		w.sampleGPUs(t.Context())
		if len(w.Conditions()) == 0 {
			return
		}
	}
	t.Errorf("it has not returned: %+v", w.Conditions())
}

func TestGPUThatHangsAndIsNotOfferedDelaysOneSample(t *testing.T) {
	host := installSMI(t, smitest.Cards(2)...)
	t.Setenv(visibleVar, "1")
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	host.Change(func(s *smitest.State) { s.Cards[0].Hang = true })
	n := w.inventory.driver.(*nvidia)
	for n.limits.time = 200 * time.Millisecond; n.otherHung.IsZero() && n.limits.time < sampleLimit; n.limits.time *= 2 {
		w.want()
	}
	n.limits.time = time.Hour
	host.Change(func(s *smitest.State) { s.Cards[1].Recovery = "Reset" })
	w.want("1: the driver says")
}

func TestRunThatCannotBeKilledIsNotRepeated(t *testing.T) {
	installSMI(t, smitest.Cards(1)...)
	n, exit := newNVIDIA(defaultLimits), make(chan error, 1)
	n.stuck["-L"] = exit
	if r := n.run(t.Context(), "-L"); !r.hung() {
		t.Errorf("it ran, and %s", r.programOutput)
	}
	exit <- nil
	expect.OK(t, n.run(t.Context(), "-L").trouble())
}

func TestSampleAndForeignUse(t *testing.T) {
	host := installSMI(t, smitest.Cards(2)...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	expect.OK(t, w.begin(1, resource.One/2, 0))
	own := smitest.Process{PID: os.Getpid(), MiB: 20000, Name: "/opt/a, b/python"}
	host.Change(func(s *smitest.State) { s.Cards[0].Processes, s.Cards[0].Utilisation = []smitest.Process{own}, 70 })
	w.want()
	wantEqual(t, Card{
		Device: w.claims.Capacity.Devices[0], Used: 20000, Utilisation: 70,
		Processes: []Process{{PID: own.PID, Name: own.Name, Memory: 20000, Attempt: 1}},
	}, w.last[0])

	// What a task takes of an idle card that it was not given is nobody's share.
	host.Change(func(s *smitest.State) { s.Cards[1].Processes = []smitest.Process{own} })
	w.want("1: 0.489 by pid")
}

func TestDriverThatListsNoProcessHidesTheTasks(t *testing.T) {
	host := installSMI(t, smitest.Cards(1)...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	host.Change(func(s *smitest.State) { s.Cards[0].Unlisted = 400 })
	w.want()
	expect.OK(t, w.begin(1, resource.One/2, 0))
	for i, sample := range []struct {
		unlisted int
		hidden   bool
	}{{400, false}, {400, false}, {9000, false}, {9000, true}} {
		host.Change(func(s *smitest.State) { s.Cards[0].Unlisted = sample.unlisted })
		w.want()
		if w.last[0].Hidden != sample.hidden {
			t.Errorf("sample %d: %+v", i+1, w.last[0])
		}
	}
}

func TestUseWithinTheAllowanceIsNamed(t *testing.T) {
	host := installSMI(t, smitest.Cards(3)...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	host.Change(func(s *smitest.State) {
		s.Cards[0].Processes, s.Cards[1].Unlisted, s.Cards[2].Unlisted = []smitest.Process{{PID: os.Getppid(), MiB: 400}}, 1500, 450
	})
	w.want("0: 0 by pid", "1: 0 by a display")
}

func TestForeignUseOfASlice(t *testing.T) {
	host := installSMI(t, slicedCards()...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	host.Change(func(s *smitest.State) {
		s.Cards[0].Slices[1].Processes = []smitest.Process{{PID: os.Getppid(), MiB: 2432}}
	})
	w.want("MIG-ab: 0.5 by pid")
	host.Change(func(s *smitest.State) { s.Cards[0].Recovery = "Reset" })
	w.want("MIG-aa: the driver says", "MIG-ab: the driver says")
}

func TestClaimsGoByUUID(t *testing.T) {
	cards := smitest.Cards(2)
	host := installSMI(t, cards[1])
	watch(t, discover(t, Options{}), ClaimOptions{Holder: "a"})
	// In another device cgroup, another card is number 0.
	host.Change(func(s *smitest.State) { s.Cards = cards[:1] })
	watch(t, discover(t, Options{}), ClaimOptions{Holder: "b"})
	host.Change(func(s *smitest.State) { s.Cards = cards })
	_, err := discover(t, Options{Declare: []string{"gpu=1,"}}).Claim(ClaimOptions{Holder: "c"})
	expect.Error(t, err, `gpu 1 held by node "a"`)
}

func TestPersonalClustersClaimOnlyWhatTheyUse(t *testing.T) {
	bareHost(t)
	inventory := discover(t, Options{Declare: []string{"gpu=2"}})
	a, b := watch(t, inventory, ClaimOptions{Holder: "a", Personal: true}), watch(t, inventory, ClaimOptions{Holder: "b", Personal: true})
	expect.OK(t, errors.Join(a.begin(1, resource.One/2, 1), a.begin(2, resource.One/2, 1)))

	// b has not looked yet. It loses the race, keeps nothing, and knows why at once.
	if err := b.begin(1, resource.One, 0, 1); !errors.Is(err, ErrTaken) || len(b.Conditions()) != 1 {
		t.Fatalf("b got %v, and the conditions %+v", err, b.Conditions())
	}
	a.want()
	a.End(1)
	b.want("1: 1 by the personal cluster of user")
	a.End(2)
	b.want()
	expect.OK(t, b.begin(2, resource.One, 0, 1))
	a.want("0: 1 by", "1: 1 by")
}

func TestWorkerWaitsForWhatAPersonalClusterUses(t *testing.T) {
	bareHost(t)
	inventory := discover(t, Options{Declare: []string{"gpu=2"}})
	personal := watch(t, inventory, ClaimOptions{Holder: "p", Personal: true})
	expect.OK(t, personal.begin(1, resource.One, 0))
	availability := watch(t, inventory, ClaimOptions{Holder: "s"})
	wantAddresses(t, availability.claims.Capacity, addresses{"gpu": {"0", "1"}})
	availability.want("0: 1 by the personal cluster")
	personal.End(1)
	availability.want()
	personal.want(`0: 1 by node "s"`, `1: 1 by node "s"`)
}

func TestPersonalClusterThatAsksForSomeKeepsThem(t *testing.T) {
	bareHost(t)
	inventory := discover(t, fourGPUs("amount=2"))
	wantAddresses(t, watch(t, inventory, ClaimOptions{Holder: "a", Personal: true}).claims.Capacity, addresses{"gpu": {"0", "1"}})
	wantAddresses(t, watch(t, inventory, ClaimOptions{Holder: "b", Personal: true}).claims.Capacity, addresses{"gpu": {"2", "3"}})
}

func TestHealthScript(t *testing.T) {
	bareHost(t)
	writeScript(t, "health", "cat says; exit $(cat code)")
	w := watch(t, discover(t, Options{Declare: []string{"gpu=3", "fpga=f1,f2"}, HealthScript: "health"}), ClaimOptions{})
	for _, step := range []struct {
		says, code string
		want       []string
	}{
		{"", "0", nil},
		{"\ufeffGPU  1: its fan\x00\xff has stopped\r\n\r\nchecked 3\ngpu 7 gone\n", "0", []string{"1: the health script says: its fan?\ufffd has stopped"}},
		{"syntax error\n", "2", []string{"1: the health script"}},
		{"fpga *\n", "1", []string{"f1: the health script says: unfit", "f2: "}},
		{"gpu 0 " + strings.Repeat("é", 5000), "0", []string{"0: the health script says: é"}},
		{"", "0", nil},
	} {
		makeFiles(t, map[string]string{"says": step.says, "code": step.code})
		w.want(step.want...)
		for _, c := range w.Conditions() {
			if len(c.Fault) > 1<<10 {
				t.Errorf("a reason of %d bytes", len(c.Fault))
			}
		}
	}
}

func TestBadWatchingFlags(t *testing.T) {
	bareHost(t)
	writeFile(t, "plain", "")
	for want, options := range map[string]Options{
		"no such file":        {HealthScript: "absent"},
		"permission denied":   {HealthScript: "plain"},
		"--health-interval":   {HealthInterval: "30"},
		"the least is 1s":     {HealthInterval: "0s"},
		"--foreign-allowance": {ForeignAllowance: "500"},
		"HIP_VISIBLE_DEVICES": {AMDVariable: "hip"},
	} {
		_, err := Discover(t.Context(), options)
		expect.Error(t, err, want)
	}
}

func FuzzHealthScript(f *testing.F) {
	f.Add("gpu 0 hot\nGPU gpu-A\ngpu * \nfpga\n")
	f.Fuzz(func(t *testing.T, text string) {
		faults, _ := parseFaults(text, []resource.Device{{Name: "gpu", Address: "0", UUID: "GPU-a"}})
		for _, fault := range faults {
			if !strings.Contains(strings.ToLower(text), "gpu") || len(tidy(fault)) > 1<<10 {
				t.Errorf("the fault %q", fault)
			}
		}
	})
}

func TestPatrolAnswersOnlyWithARoundThatBeganLater(t *testing.T) {
	began, finish := make(chan struct{}), make(chan struct{})
	p := newPoller(func(context.Context) time.Duration {
		began <- struct{}{}
		<-finish
		return 0
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { p.run(ctx) })
	first := p.ask()
	<-began
	second := p.ask()
	finish <- struct{}{}
	<-first
	<-began
	select {
	case <-second:
		t.Error("it was answered with the round that was under way")
	default:
	}
	finish <- struct{}{}
	<-second
	cancel()
	running.Wait()
}
