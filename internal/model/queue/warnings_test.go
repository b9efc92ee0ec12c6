package queue

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestNewRefuses(t *testing.T) {
	deep := func(depth int) (specs []Spec) {
		for range depth {
			specs = []Spec{{Name: "q", Children: specs}}
		}
		return specs
	}
	wide := make([]Spec, MaxQueues+1)
	for i := range wide {
		wide[i].Name = fmt.Sprint("q", i)
	}
	treeOf(Options{}, deep(MaxDepth)...)
	treeOf(Options{}, wide[:MaxQueues]...)
	for want, top := range map[string][]Spec{
		"no queues":                nil,
		"needs a name":             {{}},
		"not a name":               {{Name: "a.b"}},
		"f:3: there are two":       {{Name: "a"}, {Name: "a", Where: "f:3"}},
		"not a weight":             {spec("a", "", "1w")},
		"may not use its default":  {{Name: "a", AllowedPartitions: []string{}, Policy: Policy{DefaultPartition: "p"}}},
		"more than 16 queues deep": deep(MaxDepth + 1),
		"more than 10000 queues":   wide,
	} {
		if _, err := New(Spec{Children: top}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %q", err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for _, c := range []struct {
		top  []Spec
		want string
	}{
		{[]Spec{spec("a", "33.33", ""), spec("b", "33.33", ""), spec("c", "33.33", "")}, ""},
		{[]Spec{spec("a", "50", ""), spec("b", "1w", ""), spec("c", "[tpu=1, fpga=1]", "")}, ""},
		{[]Spec{spec("a", "50", ""), spec("b", "30", "")}, "root: the percentages of its queues add up to 80%, not 100%, so the rest is guaranteed to nobody"},
		{[]Spec{spec("a", "[gpu=70%]", ""), spec("b", "[gpu=70%]", "")}, "root: for gpu, the percentages of its queues add up to 140%, not 100%, so the last listed get less"},
		{[]Spec{spec("a", "100", ""), spec("b", "1w", "")}, "root: the percentages of its queues add up to 100%, which leaves nothing for those with weights"},
		{[]Spec{spec("a", "[gup=4]", "")}, `root.a: "gup" counts as a kind of device: did you mean "gpu"?`},
		{[]Spec{spec("a", "", "[mem=4]")}, `root.a: "mem" counts as a kind of device: did you mean "memory"?`},
		{[]Spec{spec("a", "[gpu=4]", "[gpu=2]")}, "root.a: for gpu, its capacity, 4, is cut to its limit, 2"},
		{[]Spec{spec("a", "[gpu=4]", "", spec("x", "[gpu=6]", ""))}, "root.a: for gpu, its queues ask for 6 but it has 4, so they are scaled down"},
		{[]Spec{spec("a", "[gpu=4]", "", spec("x", "[cpus=6]", ""))}, "root.a: for cpus, it has no capacity, so its queues get none of theirs"},
	} {
		if diff := cmp.Diff(c.want, strings.Join(treeOf(Options{}, c.top...).Warnings(), "\n")); diff != "" {
			t.Error(diff)
		}
	}
}

func TestWarningsFor(t *testing.T) {
	tree := treeOf(Options{}, spec("a", "[gpu=16]", ""), spec("b", "[graphics=1]", "[gpu=9]"))
	want := []string{
		`root.a in partition "p": it asks for 16 GPUs but is guaranteed 8`,
		`root.b in partition "p": its limit of 9 GPUs is more than its parent may use`,
		`root.b in partition "p": it names graphics, of which the nodes have none`,
	}
	if diff := cmp.Diff(want, tree.WarningsFor("p", gpus(8))); diff != "" {
		t.Error(diff)
	}
}
