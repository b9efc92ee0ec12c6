package device

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// followLog has w read a file that stands for the kernel's log, and returns a function that adds an Xid to it.
func (w *watched) followLog() (log func(card int, text string)) {
	log = smitest.InstallKernelLog(w.t, ".")
	log(0, "79, GPU has fallen off the bus.") // before the worker started, and mended since
	stop, err := w.inventory.driver.follow()
	expect.OK(w.t, err)
	w.t.Cleanup(stop)
	return log
}

// examine ends attempt 1, and makes the rounds that are asked for.
func (w *watched) examine() Finding {
	ctx, cancel := context.WithCancel(w.t.Context())
	var rounds sync.WaitGroup
	defer rounds.Wait()
	defer cancel()
	for _, check := range []*poller{w.gpus, w.script} {
		rounds.Go(func() { check.run(ctx) })
	}
	return w.Examine(ctx, w.End(1))
}

func TestXidsThatWithdrawACard(t *testing.T) {
	logged := []struct{ text, want string }{
		{"119, pid='<unknown>', name=<unknown>, Timeout waiting for RPC from GSP!", "the kernel's log has Xid 119 (Timeout waiting"},
		{"95, pid=7062, name=python, Uncontained: LTC TAG (0x2,0x0). RST: Yes, D-RST: No", "the kernel's log has Xid 95"},
		{"48, An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer", "drain: the kernel's log has Xid 48"},
		{"149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 (0x021425c6 0x00000000)", "the kernel's log has Xid 149"},
		{"154, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)", "drain: the driver's recovery action"},
		{"154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", "the driver says that the host needs a reboot"},
		{"145, RLW_SRC_TRACK  Nonfatal XC0 i0 Link 00 (0x00000007 0x00000000)", ""},
		{"94, pid=7062, name=python, Contained: SM (0x1). RST: No, D-RST: No", ""},
		{"31, pid=7062, name=python, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS", ""},
		{"999, a code of the future", ""},
	}
	installSMI(t, smitest.Cards(len(logged))...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	log := w.followLog()
	w.want()
	var want []string
	for i, l := range logged {
		log(i, l.text)
		if l.want != "" {
			want = append(want, fmt.Sprintf("%d: %s", i, l.want))
		}
	}
	w.want(want...)
	w.want(want...)
}

func TestCardReturnsAfterAnXid(t *testing.T) {
	now := time.Now()
	fatal := xid{code: 119}
	for name, mend := range map[string]func(*loggedHealth){
		"the log says so": func(l *loggedHealth) {
			l.add(xid{code: recoveryXid, detail: "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"}, now)
		},
		"the driver has asked for a reset, and no longer does": func(l *loggedHealth) { l.join(healthAfter("Reset"), now) },
		"it has been quiet for long":                           func(l *loggedHealth) { l.join(Health{}, now.Add(xidTimeout+time.Second)) },
	} {
		var l loggedHealth
		l.add(fatal, now)
		before := l.join(Health{}, now)
		mend(&l)
		if after := l.join(Health{}, now); before.Fault == "" || after != (Health{}) {
			t.Errorf("%s: it was %+v, and is %+v", name, before, after)
		}
	}
}

func TestWhatACardSaysOfAFailure(t *testing.T) {
	const pageFault, gone = "31, pid=%d, name=python, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS", 1 << 23
	const note = "GPU 0 had Xid 31 (an access to a bad address)"
	for name, c := range map[string]struct {
		xid    string
		change func(*smitest.Card)
		shared bool
		want   Finding
	}{
		"nothing":               {},
		"its own fault":         {xid: fmt.Sprintf(pageFault, os.Getpid()), shared: true, want: Finding{Note: note}},
		"a process that's gone": {xid: fmt.Sprintf(pageFault, gone), want: Finding{Note: note}},
		"perhaps a neighbour's": {xid: fmt.Sprintf(pageFault, gone), shared: true, want: Finding{Note: note + ", in this task or another that shared the card"}},
		"a colleague's":         {xid: fmt.Sprintf(pageFault, os.Getppid())},
		"a contained error":     {xid: "94, Contained: SM (0x1)", want: Finding{"GPU 0 had Xid 94 (Contained: SM (0x1))", true}},
		"ECC alone tells":       {change: func(c *smitest.Card) { c.Uncorrected = 1 }, want: Finding{"GPU 0 had an uncorrectable ECC error", true}},
		"a card to drain": {
			change: func(c *smitest.Card) { c.Recovery = "Drain P2P" },
			want:   Finding{`GPU 0 had to be drained: the driver's recovery action is "Drain P2P"`, true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			host := installSMI(t, smitest.Cards(1)...)
			w := watch(t, discover(t, Options{}), ClaimOptions{})
			log := w.followLog()
			log(0, fmt.Sprintf("13, pid=%d, name=earlier, Graphics Exception", gone))
			w.want()
			expect.OK(t, w.begin(1, resource.One/2, 0))
			if c.shared {
				expect.OK(t, w.begin(2, resource.One/2, 0))
			}
			if c.xid != "" {
				log(0, c.xid)
			}
			if c.change != nil {
				host.Change(func(s *smitest.State) { c.change(&s.Cards[0]) })
			}
			wantEqual(t, c.want, w.examine())
		})
	}
}

// One sample does not show a card that merely fails to answer to be at fault.
func TestFaultIsKnownBeforeTheFailureIsReported(t *testing.T) {
	host := installSMI(t, smitest.Cards(2)...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	expect.OK(t, w.begin(1, resource.One, 1))
	host.Change(func(s *smitest.State) { s.Cards[1].Fails = "Failed to query the device" })
	w.examine()
	if got := w.Conditions(); len(got) != 1 || !strings.Contains(got[0].Fault, "fails for this GPU alone") {
		t.Errorf("the conditions are %+v", got)
	}
}

func TestCardThatMayBeResetIsLeftAlone(t *testing.T) {
	cards := smitest.Cards(3)
	cards[0].Recovery = "Drain and Reset"
	host := installSMI(t, cards...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	// touched takes a sample, and returns the cards that it opened.
	touched := func() (places []int) {
		host.Runs()
		w.sampleGPUs(t.Context())
		runs := host.Runs()
		for i, card := range cards {
			if slices.ContainsFunc(runs, func(run string) bool { return !strings.Contains(run, " -i ") || strings.HasSuffix(run, card.UUID) }) {
				places = append(places, i)
			}
		}
		return places
	}
	w.rest = time.Hour
	expect.OK(t, w.begin(1, resource.One, 0))
	touched()
	wantEqual(t, []int{0, 1, 2}, touched())
	w.End(1)
	touched()
	w.SetDrained(w.claims.Capacity.Devices[1:2])
	wantEqual(t, []int{2}, touched())
	wantEqual(t, []string{visibleVar + "=2"}, shown(w.inventory, "2"))

	w.rest = 0
	makeFiles(t, map[string]string{"proc/77/comm": "nvidia-smi\n", "proc/77/cmdline": "nvidia-smi\x00-r\x00-i\x000\x00"})
	wantEqual(t, []int{2}, touched())
	expect.OK(t, os.RemoveAll("proc/77"))
	host.Change(func(s *smitest.State) { s.Cards[0].Recovery = "" })
	w.want()
}

func TestXidOfASlice(t *testing.T) {
	got := parseXids("4,812,99,-;NVRM: Xid (PCI:0009:3B:00 GPU-I:05): 94, pid=7194, Contained: CE User Channel (0x9)\n SUBSYSTEM=pci\n")
	if want := (xid{"0009:3b:00.0", 94, 7194, "Contained: CE User Channel (0x9)"}); len(got) != 1 || got[0] != want {
		t.Errorf("got %+v", got)
	}
}

func FuzzXids(f *testing.F) {
	f.Add("4,1,2,-;NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, x := range parseXids(text) {
			if health, ofCard := x.meaning(); x.code < 0 || health != (Health{}) && !ofCard || len(x.String()) > 1<<10 {
				t.Errorf("%+v means %+v", x, health)
			}
		}
	})
}
