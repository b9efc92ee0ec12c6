package queue

import (
	"flag"
	"fmt"
	"math/big"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/allot/allot/internal/model/resource"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line is parsed later, and wins
	os.Exit(m.Run())
}

func vectorOf(text string) Vector {
	if text == "" {
		return nil
	}
	v, err := ParseVector(text)
	if err != nil {
		panic(err)
	}
	return v
}

func spec(name, capacity, limit string, children ...Spec) Spec {
	return Spec{Name: name, Capacity: vectorOf(capacity), Limit: vectorOf(limit), Children: children}
}

func treeOf(options Options, top ...Spec) *Tree {
	tree, err := New(Spec{Children: top}, options)
	if err != nil {
		panic(err)
	}
	return tree
}

func gpus(n int) resource.Vector { return resource.Vector{resource.GPU: resource.Whole(n)} }

// gpuShares returns each queue's "guarantee/limit" of GPUs, but the root's.
func gpuShares(tree *Tree, partition string, n int) []string {
	var shares []string
	for _, share := range tree.Divide(partition, gpus(n))[1:] {
		shares = append(shares, fmt.Sprintf("%s/%s", share.Guarantee[resource.GPU], share.Limit[resource.GPU]))
	}
	return shares
}

func TestDivide(t *testing.T) {
	for name, c := range map[string]struct {
		top        []Spec
		want       []string
		guarantees bool
	}{
		"three phases":       {[]Spec{spec("w", "1w", ""), spec("p", "50%", ""), spec("a", "[gpu=2]", "")}, []string{"3/8", "3/8", "2/8"}, true},
		"scaled down":        {[]Spec{spec("a", "[gpu=12]", ""), spec("b", "[gpu=4]", "")}, []string{"6/8", "2/8"}, true},
		"last listed loses":  {[]Spec{spec("a", "75", ""), spec("b", "75", "")}, []string{"6/8", "2/8"}, true},
		"omitted resource":   {[]Spec{spec("a", "[cpus=2]", "[cpus=4]")}, []string{"0/8"}, true},
		"limits nest":        {[]Spec{spec("a", "100%", "50%", spec("x", "1w", "25%"), spec("y", "1w", "[gpu=6]"))}, []string{"4/4", "1/1", "2/4"}, true},
		"no rounding":        {[]Spec{spec("a", "1w", "", spec("x", "3w", ""), spec("y", "1w", "")), spec("b", "2w", "")}, []string{"2.666666666/8", "2/8", "0.666666666/8", "5.333333333/8"}, true},
		"no capacity":        {[]Spec{spec("a", "[gpu=4]", ""), spec("b", "", "")}, []string{"4/8", "0/8"}, true},
		"unclaimed is split": {[]Spec{spec("a", "[gpu=4]", "", spec("x", "", ""), spec("y", "", ""))}, []string{"4/8", "2/8", "2/8"}, true},
		"no capacity at all": {[]Spec{spec("a", "", ""), spec("b", "", "[gpu=0]")}, []string{"0/8", "0/0"}, false},
		"only child":         {[]Spec{spec("a", "", "", spec("x", "100", ""))}, []string{"8/8", "8/8"}, false},
	} {
		tree := treeOf(Options{}, c.top...)
		if diff := cmp.Diff(c.want, gpuShares(tree, "", 8)); diff != "" || tree.HasGuarantees() != c.guarantees {
			t.Errorf("%s: HasGuarantees is %t\n%s", name, tree.HasGuarantees(), diff)
		}
	}
}

func TestPartitions(t *testing.T) {
	a, b, c := spec("a", "1w", "75%"), spec("b", "1w", ""), spec("c", "2w", "")
	a.Partitions = map[string]Allotment{"big": {Capacity: vectorOf("3w")}}
	c.AllowedPartitions = []string{"small"}
	for _, want := range []struct {
		rules     Rules
		partition string
		shares    []string
		mayUse    []bool
	}{
		{Native, "", []string{"2/6", "2/8", "4/8"}, []bool{true, true, true}},
		{Native, "small", []string{"2/6", "2/8", "4/8"}, []bool{true, true, true}},
		{Native, "big", []string{"6/6", "2/8", "0/0"}, []bool{true, true, false}},
		{LegacyYARN, "big", []string{"8/8", "0/0", "0/0"}, []bool{true, false, false}},
	} {
		tree := treeOf(Options{Rules: want.rules}, a, b, c)
		if diff := cmp.Diff(want.shares, gpuShares(tree, want.partition, 8)); diff != "" {
			t.Errorf("%v:\n%s", want, diff)
		}
		for i, q := range tree.Queues[1:] {
			if tree.MayUse(q, want.partition) != want.mayUse[i] {
				t.Errorf("%v: MayUse is wrong for %s", want, q.Path)
			}
		}
	}
}

func TestAbsoluteLimit(t *testing.T) {
	tree := treeOf(Options{}, spec("a", "", "[gpu=6, cpus=50%]", spec("x", "", "50%"), spec("y", "", "[gpu=9, memory=0%]")), spec("b", "", ""))
	for path, want := range map[string]string{"root.a": "gpu=6", "root.a.x": "gpu=3", "root.a.y": "memory=0Mi gpu=6", "root.b": ""} {
		if got := tree.AbsoluteLimit(tree.Lookup(path), "").String(); got != want {
			t.Errorf("%s: %q, want %q", path, got, want)
		}
	}
}

var someResources = []resource.Name{resource.CPUs, resource.Memory, resource.GPU}

func drawAmount(t *rapid.T, most int) resource.Amount {
	return rapid.OneOf(
		rapid.Map(rapid.IntRange(0, most), resource.Whole),
		rapid.Map(rapid.Int64Range(0, int64(resource.MaxAmount)), func(n int64) resource.Amount { return resource.Amount(n) }),
	).Draw(t, "amount")
}

func drawVector(t *rapid.T, lastKind Kind) Vector {
	v := Vector{}
	for _, name := range append(someResources, Others) {
		if rapid.Bool().Draw(t, "named") {
			term := Term{Kind(rapid.IntRange(0, int(lastKind)).Draw(t, "kind")), drawAmount(t, 120)}
			if name == Others && term.Kind == Absolute {
				term.Value = 0
			} else if name == resource.Memory && term.Kind == Absolute {
				term.Value /= resource.One
			}
			v[name] = term
		}
	}
	return v
}

func drawSpecs(t *rapid.T, least, depth int) []Spec {
	specs := make([]Spec, rapid.IntRange(least, 4).Draw(t, "children"))
	for i := range specs {
		specs[i] = Spec{Name: fmt.Sprint("q", i), Capacity: drawVector(t, Weight)}
		if rapid.Bool().Draw(t, "limited") {
			specs[i].Limit = drawVector(t, Percentage)
		}
		if depth > 0 {
			specs[i].Children = drawSpecs(t, 0, depth-1)
		}
	}
	return specs
}

func drawTotal(t *rapid.T) resource.Vector {
	return resource.Vector{resource.CPUs: drawAmount(t, 500), resource.Memory: drawAmount(t, 500) / resource.One, resource.GPU: drawAmount(t, 64)}
}

func TestSharesNest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SampledFrom([]Rules{Native, LegacyYARN, VectorYARN}).Draw(t, "rules")
		tree, total := treeOf(Options{Rules: rules}, drawSpecs(t, 1, 3)...), drawTotal(t)
		shares := tree.Divide("", total)
		if diff := cmp.Diff(Share{total, total}, shares[0]); diff != "" {
			t.Fatalf("the root:\n%s", diff)
		}
		for _, q := range tree.Queues {
			own, bounds := shares[q.Index], tree.AbsoluteLimit(q, "")
			if len(own.Guarantee) != len(total) || len(own.Limit) != len(total) {
				t.Fatalf("%s lacks an entry: %v", q.Path, own)
			}
			for name := range total {
				if bound, ok := bounds[name]; own.Guarantee[name] < 0 || own.Guarantee[name] > own.Limit[name] || ok && own.Limit[name] > bound {
					t.Fatalf("%s has %v, within %v", q.Path, own, bounds)
				}
				var sum resource.Amount
				for _, child := range q.Children {
					sum += shares[child.Index].Guarantee[name]
					if sum > own.Guarantee[name] || shares[child.Index].Limit[name] > own.Limit[name] {
						t.Fatalf("%s has %v, below %v", child.Path, shares[child.Index], own)
					}
				}
			}
		}
	})
}

// divideExactly applies the native rules to one resource in fractions, and
// gives report the guarantee and the limit of each queue below parent.
func divideExactly(tree *Tree, parent *Queue, name resource.Name, guarantee, limit *big.Rat, report func(*Queue, *big.Rat, *big.Rat)) {
	rat := func(a resource.Amount) *big.Rat { return big.NewRat(int64(a), 1) }
	part := func(pool, a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(pool, new(big.Rat).Quo(a, b)) }
	least := func(a, b *big.Rat) *big.Rat {
		if a.Cmp(b) < 0 {
			return a
		}
		return b
	}
	left := guarantee
	for kind := Absolute; kind <= Weight; kind++ {
		pool, sum := left, new(big.Rat)
		for _, q := range parent.Children {
			if term, _ := tree.Allotment(q, "").Capacity.Term(name); term.Kind == kind {
				sum.Add(sum, rat(term.Value))
			}
		}
		for _, q := range parent.Children {
			term, _ := tree.Allotment(q, "").Capacity.Term(name)
			if term.Kind != kind {
				continue
			}
			own, most := rat(term.Value), limit
			if bound, ok := tree.Allotment(q, "").Limit.Term(name); ok && bound.Kind == Absolute {
				most = least(limit, rat(bound.Value))
			} else if ok {
				most = least(limit, part(limit, rat(bound.Value), rat(hundred)))
			}
			if kind == Percentage {
				own = part(pool, own, rat(hundred))
			} else if term.Value > 0 && (kind == Weight || sum.Cmp(pool) > 0) {
				own = part(pool, own, sum)
			}
			own = least(own, least(most, left))
			left = new(big.Rat).Sub(left, own)
			report(q, own, most)
			divideExactly(tree, q, name, own, most, report)
		}
	}
}

func TestDivideAgreesWithFractions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tree, total := treeOf(Options{}, drawSpecs(t, 1, 3)...), drawTotal(t)
		shares := tree.Divide("", total)
		// It is the exact amount rounded down, unless that all but reaches the next unit.
		agrees := func(got resource.Amount, exact *big.Rat) bool {
			excess := new(big.Rat).Sub(exact, big.NewRat(int64(got), 1))
			return excess.Cmp(big.NewRat(-1, 1<<30)) > 0 && excess.Cmp(big.NewRat(1, 1)) < 0
		}
		for _, name := range someResources {
			all := big.NewRat(int64(total[name]), 1)
			divideExactly(tree, tree.Queues[0], name, all, all, func(q *Queue, guarantee, limit *big.Rat) {
				if got := shares[q.Index]; !agrees(got.Guarantee[name], guarantee) || !agrees(got.Limit[name], limit) {
					t.Fatalf("%s has %v, want %s and %s units of %s", q.Path, got, guarantee.FloatString(12), limit.FloatString(12), name)
				}
			})
		}
	})
}

func BenchmarkDivide(b *testing.B) {
	for _, teams := range []int{10, 100} {
		top := make([]Spec, teams)
		for i := range top {
			top[i] = spec(fmt.Sprint("team", i), "1w", "50%")
			for j := range 99 {
				top[i].Children = append(top[i].Children, spec(fmt.Sprint("q", j), "[cpus=1%, memory=1Gi, gpu=3w]", ""))
			}
		}
		tree := treeOf(Options{}, top...)
		total := resource.Vector{resource.CPUs: resource.Whole(640_000), resource.Memory: 1 << 32, resource.GPU: resource.Whole(80_000)}
		b.Run(fmt.Sprint(teams*100, "-queues"), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				tree.Divide("", total)
			}
		})
	}
}
