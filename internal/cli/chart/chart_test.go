package chart

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
)

// gpuWith returns a device that job 7 has the given shares of.
func gpuWith(address string, shares ...float64) *allotv1.Device {
	d := &allotv1.Device{Name: "gpu", Address: address, State: "ready", Free: 1}
	for _, amount := range shares {
		d.Shares, d.Jobs, d.Free = append(d.Shares, &allotv1.DeviceShare{Job: 7, User: "ada", Amount: amount}), []int64{7}, max(d.Free-amount, 0)
	}
	return d
}

func busyNode() *allotv1.Node {
	const third = 0.333333333
	n := &allotv1.Node{Name: "n", State: "ready", Attempts: 9, Cpus: 8, MemoryMib: 2048, Devices: []*allotv1.Device{
		gpuWith("0"), gpuWith("1", third, third, third), gpuWith("2", 0.001, 0.5), gpuWith("3", 0.25), gpuWith("4", 1), gpuWith("5"), gpuWith("6"),
		gpuWith("7", slices.Repeat([]float64{0.02}, 25)...),
	}}
	n.Devices[3].Foreign, n.Devices[3].Holder, n.Devices[3].HeldFor = 0.25, "pid 9", []int64{8}
	n.Devices[4].HeldFor = []int64{8}
	n.Devices[5].State, n.Devices[5].Reason = "faulty", "it is lost"
	n.Devices[6].State = "drained"
	return n
}

func TestChart(t *testing.T) {
	nodes := []*allotv1.Node{busyNode(), {Name: "o", State: "down", Devices: []*allotv1.Device{gpuWith("0")}}}
	r := renderer{width: 72}
	want := []string{
		"n  ready  9 tasks  free: 0/8 CPUs, 0Mi/2Gi",
		"  gpu 0 [........................] free",
		"  gpu 1 [########========########] job 7 (ada) 1 in 3 tasks",
		"  gpu 2 [#===========............] job 7 (ada) 0.501 in 2 tasks, 0.499 free",
		"  gpu 3 [######xxxxxxhhhhhhhhhhhh] held for job 8, 0.25 foreign: pid 9, job 7 (ada) 0.25",
		"  gpu 4 [########################h held for job 8, job 7 (ada)",
		"  gpu 5 [!!!!!!!!!!!!!!!!!!!!!!!!] faulty: it is lost",
		"  gpu 6 [------------------------] drained",
		"  gpu 7 [############............] job 7 (ada) 0.5 in 25 tasks, 0.5 free",
		"o  down  0 tasks  free: 0/0 CPUs, 0Mi/0Mi",
		"  gpu 0 [------------------------] ",
		"n      [......][##==##][#==...][##xhhh][######h[!!!!!!][------][###...]",
		"o down [------]",
		"2 nodes, 9 GPUs: 3.251 in use, 0.25 foreign, 0.5 held, 1 faulty, 2 out of service, 1.999 free",
	}
	if diff := cmp.Diff(want, slices.Concat(r.draw(nodes, true), r.draw(nodes, false), []string{summarise(nodes)})); diff != "" {
		t.Error(diff)
	}
}

var colours = lazy.Regexp(`\x1b\[[\d;]*m`)

func TestColourAddsNothingAndNamesNoEscapes(t *testing.T) {
	const evil = "\x1b[2J\u009b\n\u202e"
	n := busyNode()
	n.Name, n.Reason, n.Partition, n.Users = evil, evil, evil, []string{evil}
	d := n.Devices[3]
	d.Address, d.Model, d.Holder, d.Shares[0].User, n.Devices[5].Reason = evil, evil, evil, evil, evil
	for _, detail := range []bool{false, true} {
		draw := func(colour painter) string {
			return strings.Join(renderer{colour, 80}.draw([]*allotv1.Node{n}, detail), "|")
		}
		if plain := draw(false); strings.ContainsAny(plain, "\x1b\u009b\n\u202e") || plain == draw(true) || colours().ReplaceAllString(draw(true), "") != plain {
			t.Errorf("plain is %q, and coloured %q", plain, draw(true))
		}
	}
}

func TestALiveChartOfManyNodesScrolls(t *testing.T) {
	v := &liveView{}
	for i := range 2000 {
		n := busyNode()
		n.Name = fmt.Sprint("n-", 1999-i)
		v.nodes = append(v.nodes, n)
	}
	for _, step := range []struct{ key, want string }{
		{"k", "lines 1-21 of 2000"}, {" ", "lines 22-42 of"}, {"\x1b[B", "\x1b[Kn-42 "}, {"d", "\x1b[Kn-22  ready"}, {"d", "lines 23-43 of 2000"}, {"G", "\x1b[Kn-1999 "}, {"j", "lines 1980-2000"},
	} {
		v.handleKey(step.key)
		if frame := v.frame(renderer{width: 80}, 24); strings.Count(frame, "\n") != 23 || !strings.Contains(frame, step.want) {
			t.Errorf("after %q there is no %q in %q", step.key, step.want, frame)
		}
	}
}
