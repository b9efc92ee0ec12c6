package device

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// capture returns one of the recordings of real machines. It must be called before the test changes directory.
func capture(t *testing.T, name, phase string) *smitest.Capture {
	t.Helper()
	folder := os.Getenv("ALLOT_TEST_DATA")
	if folder == "" {
		t.Skip("ALLOT_TEST_DATA does not name a folder with captures of nvidia-smi")
	}
	return &smitest.Capture{Path: filepath.Join(folder, "nvidia-smi", name+".txt"), Phase: phase}
}

const (
	h100Capture = "nvidia-h100-80gb-hbm3__590.48.01"
	migCapture  = "nvidia-h100-mig__590.48.01"
)

func TestCapturedCards(t *testing.T) {
	for name, c := range map[string]struct {
		model         string
		memory        resource.MiB
		idle          resource.MiB // in use
		pids          []string     // under load, the largest first
		largest, used resource.MiB
		utilisation   int
		foreign       string
	}{
		h100Capture:           {"NVIDIA H100 80GB HBM3", 81559, 0, []string{"11345", "11327", "11328"}, 15690, 19818, 100, "0.243"},
		"nvidia-l40s__595.80": {"NVIDIA L40S", 46068, 0, []string{"20038", "20037"}, 681, 1235, 9, "0.027"},
		"nvidia-geforce-rtx-2080-super__610.57.04": {"NVIDIA GeForce RTX 2080 SUPER", 8192, 211, []string{"28512", "28511"}, 370, 815, 8, "0.074"},
	} {
		t.Run(name, func(t *testing.T) {
			replay := capture(t, name, "idle")
			host := installSMI(t)
			host.Change(func(s *smitest.State) { s.Replay = replay })
			inventory := discover(t, Options{})
			wantWarning(t, inventory, "")
			card := resource.Device{Name: resource.GPU, Address: "0", Model: c.model, Memory: c.memory, UUID: "GPU-00000000-0000-0000-0000-000000000000"}
			wantEqual(t, []resource.Device{card}, inventory.Capacity.Devices)
			w := watch(t, inventory, ClaimOptions{})
			w.want()
			wantEqual(t, c.idle, w.last[0].Used)

			host.Change(func(s *smitest.State) { s.Replay.Phase = "load" })
			w.want(fmt.Sprintf("0: %s by pid %s", c.foreign, c.pids[0]))

			// The same load, as a task's own.
			host.Change(func(s *smitest.State) { s.Replay.PIDs = map[string]int{c.pids[0]: os.Getpid()} })
			if err := w.begin(1, resource.One, 0); err != nil {
				t.Fatal(err)
			}
			w.sampleGPUs(t.Context())
			seen := w.last[0]
			own := slices.IndexFunc(seen.Processes, func(p Process) bool { return p.Attempt == 1 })
			if own < 0 || seen.Processes[own].Memory != c.largest || len(seen.Processes) != len(c.pids) ||
				seen.Used != c.used || seen.Utilisation != c.utilisation || seen.Hidden || seen.Health != (Health{}) {
				t.Errorf("under load: %+v", seen)
			}
			wantEqual(t, "Default", Diagnose(t.Context()).Cards[0].ComputeMode)
		})
	}
}

// Without the XML report, which was not captured, slices have their nominal sizes and nothing is known of their use.
func TestCapturedSlices(t *testing.T) {
	replay := capture(t, migCapture, "idle")
	host := installSMI(t)
	host.Change(func(s *smitest.State) { s.Replay = replay })
	inventory := discover(t, Options{})
	var got []string
	for _, d := range inventory.Capacity.Devices {
		got = append(got, fmt.Sprint(strings.TrimPrefix(d.Model, "NVIDIA H100 80GB HBM3 MIG "), " ", d.Memory))
	}
	wantEqual(t, []string{"3g.40gb 40Gi", "2g.20gb 20Gi", "1g.10gb 10Gi", "1g.10gb 10Gi"}, got)
	w := watch(t, inventory, ClaimOptions{})
	for _, phase := range []string{"idle", "load"} {
		host.Change(func(s *smitest.State) { s.Replay.Phase = phase })
		w.want()
		for _, card := range w.last {
			if card.Used != Unknown || card.Utilisation != Unknown || !card.Hidden {
				t.Errorf("%s: %+v", phase, card)
			}
		}
	}
}

// The stand-in must say what a real card says, for each field that allot asks for.
func TestStandInAgreesWithCaptures(t *testing.T) {
	for _, name := range []string{h100Capture, migCapture} {
		t.Run(name, func(t *testing.T) {
			_, rows := capture(t, name, "idle").Table("query-gpu")
			captured := rows[0]
			card := smitest.Card{UUID: captured["uuid"], Model: captured["name"], MiB: 81559}
			if name == migCapture {
				card.Slices, card.Unlisted = []smitest.Slice{}, 59
			}
			installSMI(t, card)
			for _, q := range []query{identityQuery, stateQuery, settingsQuery} {
				r := newNVIDIA(defaultLimits).ask(t.Context(), q, "").rows[0]
				for _, field := range q.fields {
					particular := field == "pci.bus_id" || field == "compute_cap"
					if got, want := r[field], captured[field]; len(got) != len(want) || got != want && !particular {
						t.Errorf("%s is %q, and on the real card %q", field, got, want)
					}
				}
			}
		})
	}
}
