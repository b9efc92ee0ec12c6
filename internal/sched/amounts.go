package sched

import (
	"math/bits"
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// dimension numbers a resource, so that amounts can be kept in slices rather than maps.
type dimension int

const (
	cpuDimension dimension = iota
	memoryDimension
)

// dimensions holds the resource's name for each dimension.
type dimensions []resource.Name

func newDimensions() dimensions { return dimensions{resource.CPUs, resource.Memory} }

func (ds *dimensions) of(name resource.Name) dimension {
	at := slices.Index(*ds, name)
	if at < 0 {
		at, *ds = len(*ds), append(*ds, name)
	}
	return dimension(at)
}

func (ds *dimensions) load(v resource.Vector) load {
	l := make(load, 0, len(v))
	for _, name := range v.Names() {
		l = append(l, term{ds.of(name), v[name]})
	}
	return l
}

func (ds *dimensions) ofRequest(r resource.Request) load {
	l := append(make(load, 0, 2+len(r.Devices)), term{cpuDimension, r.CPUs}, term{memoryDimension, resource.Amount(r.Memory)})
	for _, d := range r.Devices {
		l = append(l, term{ds.of(d.Name), d.Amount})
	}
	return slices.DeleteFunc(l, func(t term) bool { return t.amount == 0 })
}

func (ds *dimensions) vector(a amounts) resource.Vector {
	v := resource.Vector{}
	for dim, amount := range a {
		v.Add((*ds)[dim], amount)
	}
	return v
}

// load is what a request adds to a quota's usage. Its terms are in the order CPUs, memory, devices. No
// term is zero, and there is at least one.
type load []term

type term struct {
	dim    dimension
	amount resource.Amount
}

func (l load) of(dim dimension) resource.Amount {
	for _, t := range l {
		if t.dim == dim {
			return t.amount
		}
	}
	return 0
}

// guaranteeTerms returns the terms of l that are compared with a guarantee: its devices or, if it has
// none, its CPUs and memory.
func (l load) guaranteeTerms() load {
	return l[max(0, slices.IndexFunc(l, func(t term) bool { return t.dim > memoryDimension })):]
}

func (l load) hasDevices() bool { return l[len(l)-1].dim > memoryDimension }

func (l load) contains(other load) bool {
	return !slices.ContainsFunc(other, func(t term) bool { return l.of(t.dim) < t.amount })
}

// within reports whether l, on top of the given amounts, stays within bound.
func (l load) within(bound amounts, onTopOf ...amounts) bool {
	for _, t := range l {
		for _, a := range onTopOf {
			t.amount += a.of(t.dim)
		}
		if t.amount > bound.of(t.dim) {
			return false
		}
	}
	return true
}

// amounts has an amount for each dimension; those past its end are zero.
type amounts []resource.Amount

func (a amounts) of(dim dimension) resource.Amount {
	if int(dim) < len(a) {
		return a[dim]
	}
	return 0
}

// add adds l, times n.
func (a *amounts) add(l load, n int) {
	for _, t := range l {
		for int(t.dim) >= len(*a) {
			*a = append(*a, 0)
		}
		(*a)[t.dim] += t.amount * resource.Amount(n)
	}
}

// maxLoad keeps sums of loads from overflowing. No cluster has that much.
const maxLoad resource.Amount = 1 << 58

// addAtMost adds l, times n, and stops at maxLoad.
func (a *amounts) addAtMost(l load, n int) {
	for _, t := range l {
		a.add(load{{t.dim, min(scaled(t.amount, resource.Amount(n), 1), maxLoad-a.of(t.dim))}}, 1)
	}
}

// scaled returns amount*by/per without overflow, and at most maxLoad. No argument may be negative.
func scaled(amount, by, per resource.Amount) resource.Amount {
	hi, lo := bits.Mul64(uint64(amount), uint64(by))
	if hi >= uint64(per) {
		return maxLoad
	}
	quotient, _ := bits.Div64(hi, lo, uint64(per))
	return resource.Amount(min(quotient, uint64(maxLoad)))
}
