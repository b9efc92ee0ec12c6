package mesos

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
)

// milli is an amount in thousandths, which is the precision of Mesos's scalars.
type milli int64

const (
	whole          milli = 1000
	amountPerMilli       = resource.One / resource.Amount(whole)
)

func (m milli) float() float64 { return float64(m) / float64(whole) }
func (m milli) String() string { return formatScalar(m.float()) }

func formatScalar(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

// need is how much of one resource a worker takes, under Mesos's name for it.
type need struct {
	name   string
	amount milli
}

func needsOf(size pool.Size) []need {
	needs := []need{
		{"cpus", milli((size.CPUs + amountPerMilli - 1) / amountPerMilli)},
		{"mem", milli(size.Memory) * whole},
	}
	for _, devices := range size.Devices {
		name := string(devices.Name)
		if devices.Name == resource.GPU {
			name = "gpus"
		}
		needs = append(needs, need{name, milli(devices.Count) * whole})
	}
	return needs
}

// minUptime is how long an agent must stay up to be worth a worker.
const minUptime = 10 * time.Minute

// A candidate is the room that an offer has left for workers.
type candidate struct {
	portions []portion // reserved ones first, since nobody else can use those
	left     []milli   // what remains of each portion
	until    time.Time // when the agent goes down for maintenance; zero if none is planned
}

// newCandidate returns the room in an offer. It fails if the offer's agent is unfit for any worker,
// because of its attributes or its maintenance.
func newCandidate(o offer, attributes map[string][]string, now time.Time) (*candidate, error) {
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		if !slices.ContainsFunc(o.Attributes, func(a attribute) bool { return a.Name == name && a.isOneOf(attributes[name]) }) {
			return nil, fmt.Errorf("its attribute %s is not one of %q", name, attributes[name])
		}
	}
	c := &candidate{portions: slices.DeleteFunc(slices.Clone(o.Resources), func(p portion) bool { return p.Scalar == nil })}
	if window := o.Unavailability; window != nil {
		start := time.Unix(0, window.Start.Count).UTC()
		if window.Duration == nil || start.Add(time.Duration(window.Duration.Count)).After(now) {
			c.until = start
			if start.Sub(now) < minUptime {
				return nil, fmt.Errorf("it is under maintenance from %s", start.Format(time.RFC3339))
			}
		}
	}
	slices.SortStableFunc(c.portions, func(a, b portion) int { return cmp.Compare(b.depth(), a.depth()) })
	for _, p := range c.portions {
		c.left = append(c.left, milli(math.Round(p.Scalar.Value*float64(whole))))
	}
	return c, nil
}

func (a attribute) isOneOf(values []string) bool {
	return a.Text != nil && slices.Contains(values, a.Text.Value) ||
		a.Scalar != nil && slices.Contains(values, formatScalar(a.Scalar.Value))
}

// depth counts a portion's reservations, in either of Mesos's formats.
func (p portion) depth() int {
	if p.Role != "" && p.Role != "*" {
		return 1
	}
	return len(p.Reservations)
}

// take removes a worker's room and returns it, or else says what is short and removes nothing.
func (c *candidate) take(size pool.Size) ([]portion, error) {
	var taken []portion
	left := slices.Clone(c.left)
	for _, need := range needsOf(size) {
		missing := need.amount
		for i, p := range c.portions {
			if part := min(missing, left[i]); p.Name == need.name && part > 0 {
				p.Scalar = &scalar{part.float()}
				taken = append(taken, p)
				left[i] -= part
				missing -= part
			}
		}
		if missing > 0 {
			return nil, fmt.Errorf("it has %s %s, and a worker needs %s", need.amount-missing, need.name, need.amount)
		}
	}
	c.left = left
	return taken, nil
}
