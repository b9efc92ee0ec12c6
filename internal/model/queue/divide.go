package queue

import (
	"maps"
	"math/big"
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// Divide returns each queue's share of a partition that holds total, by
// Queue.Index. The shares may have vectors in common, so do not change them.
func (t *Tree) Divide(partition string, total resource.Vector) []Share {
	whole := maps.Clone(total)
	d := division{
		rules:  t.options.Rules,
		shares: make([]Share, len(t.Queues)),
		parts:  make([]part, len(t.Queues)),
	}
	d.shares[0] = Share{whole, whole}
	for _, q := range t.Queues[1:] {
		p := &d.parts[q.Index]
		p.Allotment, p.open = t.allotment(q, partition)
		d.shares[q.Index] = Share{make(resource.Vector, len(total)), d.shares[q.Parent.Index].Limit}
		if len(p.Limit) > 0 || !p.open {
			d.shares[q.Index].Limit = make(resource.Vector, len(total))
		}
	}
	// Under YARN's rules the other guarantees depend on that of memory.
	if amount, ok := total[resource.Memory]; ok {
		d.divide(t, resource.Memory, amount)
		d.needsMemory = d.rules != Native && amount > 0
	}
	for _, name := range total.Names() {
		if name != resource.Memory {
			d.divide(t, name, total[name])
		}
	}
	return d.shares
}

// The division keeps guardBits more binary places than it reports, so that three quarters of a third of
// 8 comes to 2 and not to 1.999999999. The rounding error that builds up stays far below slack.
const guardBits = 64

var slack = big.NewInt(1 << (guardBits / 2))

// division is the state of one Divide, which works on one resource at a time.
type division struct {
	rules       Rules
	shares      []Share
	parts       []part
	needsMemory bool

	name                         resource.Name
	unit                         resource.Amount // results are multiples of it
	left, pool, sum, a, b, c, by big.Int
}

// part holds one queue's intermediate results in a division.
type part struct {
	Allotment
	open             bool
	term             Term
	guarantee, limit big.Int // with guard bits
}

func (d *division) divide(t *Tree, name resource.Name, total resource.Amount) {
	d.name, d.unit = name, d.rules.unit(name)
	refine(&d.parts[0].guarantee, total)
	refine(&d.parts[0].limit, total)
	for _, q := range t.Queues {
		if q.IsLeaf() {
			continue
		}
		for _, child := range q.Children {
			d.prepare(child)
		}
		d.left.Set(&d.parts[q.Index].guarantee)
		left := d.shares[q.Index].Guarantee[name]
		for kind := Absolute; kind <= Weight; kind++ {
			left = d.serve(q.Children, kind, left)
		}
	}
}

// unit returns the smallest step of a resource in a Share.
func (r Rules) unit(name resource.Name) resource.Amount {
	if r == Native || name == resource.Memory {
		return 1
	}
	return resource.One
}

// prepare computes q's limit, and chooses the term from which its guarantee is computed.
func (d *division) prepare(q *Queue) {
	p, parentLimit := &d.parts[q.Index], &d.parts[q.Parent.Index].limit
	limit, limited := p.Limit.Term(d.name)
	switch {
	case !p.open:
		p.limit.SetInt64(0)
	case !limited:
		p.limit.Set(parentLimit)
	case limit.Kind == Absolute:
		refine(&p.limit, limit.Value)
	default:
		d.scale(&p.limit, parentLimit, min(limit.Value, hundred), d.by.SetInt64(int64(hundred)))
	}
	if limited {
		d.round(&p.limit, 0)
		if p.limit.Cmp(parentLimit) > 0 || p.limit.Sign() == 0 && p.open && d.rules == VectorYARN {
			p.limit.Set(parentLimit)
		}
	}
	d.shares[q.Index].Limit[d.name] = d.coarse(&p.limit)

	p.term, _ = p.Capacity.Term(d.name)
	if p.term.Kind == Absolute {
		p.term.Value -= p.term.Value % d.unit
	}
}

// serve gives their guarantees, in listed order, to the children whose terms are of one kind. It
// subtracts them from d.left, and from left, which is the same amount without guard bits. It returns
// what remains of left.
func (d *division) serve(children []*Queue, kind Kind, left resource.Amount) resource.Amount {
	d.pool.Set(&d.left)
	d.sum.SetInt64(0)
	for _, q := range children {
		if term := d.parts[q.Index].term; term.Kind == kind {
			d.sum.Add(&d.sum, d.a.SetInt64(int64(term.Value)))
		}
	}
	fits := kind == Absolute && d.a.Lsh(&d.sum, guardBits).Cmp(&d.pool) <= 0
	for _, q := range children {
		p := &d.parts[q.Index]
		if p.term.Kind != kind {
			continue
		}
		var half resource.Amount
		switch {
		case p.term.Value == 0 || d.lacksMemory(q):
			p.guarantee.SetInt64(0)
		case fits:
			refine(&p.guarantee, p.term.Value)
		case kind == Percentage:
			d.scale(&p.guarantee, &d.pool, min(p.term.Value, hundred), d.by.SetInt64(int64(hundred)))
		default:
			d.scale(&p.guarantee, &d.pool, p.term.Value, &d.sum)
			if kind == Weight {
				half = d.unit
			}
		}
		d.round(&p.guarantee, half)
		for _, most := range []*big.Int{&p.limit, &d.left} {
			if p.guarantee.Cmp(most) > 0 {
				p.guarantee.Set(most)
			}
		}
		d.left.Sub(&d.left, &p.guarantee)
		amount := min(d.coarse(&p.guarantee), left)
		d.shares[q.Index].Guarantee[d.name] = amount
		left -= amount
	}
	return left
}

// lacksMemory reports whether q asked for memory and got none. Under YARN's rules it then loses its
// other guarantees too.
func (d *division) lacksMemory(q *Queue) bool {
	if !d.needsMemory {
		return false
	}
	_, asked := d.parts[q.Index].Capacity.Term(resource.Memory)
	return asked && d.shares[q.Index].Guarantee[resource.Memory] == 0
}

// scale sets z to x * value / whole.
func (d *division) scale(z, x *big.Int, value resource.Amount, whole *big.Int) {
	z.QuoRem(d.b.Mul(x, d.a.SetInt64(int64(value))), whole, &d.c)
}

// round adds half of bias to x and rounds it down to whole units, if the rules count in whole units.
func (d *division) round(x *big.Int, bias resource.Amount) {
	if d.rules != Native {
		refine(&d.a, bias)
		amount := d.coarse(x.Add(x, d.a.Rsh(&d.a, 1)))
		refine(x, amount-amount%d.unit)
	}
}

// refine sets z to amount, with guard bits.
func refine(z *big.Int, amount resource.Amount) { z.Lsh(z.SetInt64(int64(amount)), guardBits) }

// coarse returns x without its guard bits.
func (d *division) coarse(x *big.Int) resource.Amount {
	return resource.Amount(d.a.Rsh(d.a.Add(x, slack), guardBits).Int64())
}

// AbsoluteLimit returns the most that q could use in a partition however large
// that grew. A resource without an entry has no such bound.
func (t *Tree) AbsoluteLimit(q *Queue, partition string) resource.Vector {
	var path []*Queue
	limited := false
	for ; q.Parent != nil; q = q.Parent {
		a, open := t.allotment(q, partition)
		path, limited = append(path, q), limited || !open || len(a.Limit) > 0
	}
	if !limited {
		return nil
	}
	bounds := resource.Vector{}
	for _, name := range t.resources {
		if bound, ok := t.bound(path, partition, name); ok {
			bounds[name] = bound
		}
	}
	return bounds
}

// bound returns the tightest bound that a path's limits put on one resource. The path is listed from
// the leaf up.
func (t *Tree) bound(path []*Queue, partition string, name resource.Name) (bound resource.Amount, bounded bool) {
	d := division{rules: t.options.Rules, unit: t.options.Rules.unit(name)}
	var most, next big.Int
	for _, q := range slices.Backward(path) {
		a, open := t.allotment(q, partition)
		limit, limited := a.Limit.Term(name)
		switch {
		case !open:
			return 0, true
		case !limited:
			continue
		case d.rules == VectorYARN && (limit.Kind == Percentage || limit.Value < d.unit):
			continue // on a small cluster this could come to 0, which means the parent's limit
		case limit.Kind == Absolute || limit.Value == 0:
			refine(&next, limit.Value)
		case bounded:
			d.scale(&next, &most, min(limit.Value, hundred), d.by.SetInt64(int64(hundred)))
		default:
			continue
		}
		d.round(&next, 0)
		if !bounded || next.Cmp(&most) < 0 {
			most.Set(&next)
		}
		bounded = true
	}
	return d.coarse(&most), bounded
}
