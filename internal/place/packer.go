package place

import (
	"slices"

	"github.com/allot/allot/internal/pack"
	"github.com/allot/allot/internal/resource"
)

const (
	// maxBooks bounds the requests that have a book at one time. For the rest, the
	// packer compares only the fullest nodes that fit, sampleSize of them.
	maxBooks   = 256
	sampleSize = 48

	// A forecast lasts for twice as many tasks as there are nodes, but at least minEpoch.
	// It draws on the tasks of about the last epochsRemembered.
	minEpoch         = 256
	epochsRemembered = 8
	repriceEvery     = 16
)

// packer places single tasks where the GPU that a node is likely to strand rises least.
type packer struct {
	classes
	installed pack.Request // on all nodes together
	nodes     int
	unified   int // nodes whose GPU draws on the node's memory

	demand   pack.Demand
	seen     int // tasks
	forecast *pack.Forecast
	madeAt   struct{ seen, wholes int }
	prices   []float64 // by model
	pricedAt int

	books map[bookKey]*book
	shelf [maxBooks]book // what they point into
}

func newPacker() *packer {
	return &packer{classes: classes{byKey: map[classKey]*class{}}, books: map[bookKey]*book{}}
}

// resize counts n's capacity, times sign.
func (k *packer) resize(n *Node, sign int) {
	k.nodes += sign
	if n.unified {
		k.unified += sign
	}
	k.installed.GPUs += float64(sign * len(n.gpus))
	if len(n.gpus) > 0 {
		k.installed.CPUs += float64(sign) * n.Capacity.CPUs.Float()
		k.installed.Memory += float64(sign) * gibibytes(n.Capacity.Memory)
	}
	k.forecast = nil
}

// Observe tells the policy that s is wanted once more, whether or not it will fit.
func (s *Shape) Observe() {
	k := s.cluster.packer
	for i := range s.parts {
		p := &s.parts[i]
		request := p.forPricing
		if len(p.index.GPUModels) > 0 {
			request.Models = p.index.models
		}
		k.demand.Add(request, p.Count)
		k.seen++
	}
}

// handles reports whether p is the packer's to place. Others go by best fit: there
// is no GPU to strand, they ask for devices of which it knows nothing, or what they take
// varies with the node.
func (k *packer) handles(p *part) bool {
	return k.installed.GPUs > 0 && k.unified == 0 && !p.byCard && (len(p.Request.Devices) == 0 || len(p.Request.Devices) == 1 && p.forPricing.GPUs > 0)
}

// refresh makes a new forecast when the demand or the cluster has moved on.
func (k *packer) refresh() {
	k.sort()
	epoch := max(minEpoch, 2*k.nodes)
	then, now := k.madeAt.wholes+32, k.wholes+32
	since := k.seen - k.madeAt.seen
	renew := k.forecast == nil || since > min(epoch, k.madeAt.seen/2) || 2*max(then, now) > 3*min(then, now)
	if renew || len(k.log) > 2*len(k.byKey)+epoch {
		k.closeBooks()
	}
	if renew {
		k.demand.Forget(epochsRemembered * epoch)
		k.madeAt.seen, k.madeAt.wholes = k.seen, k.wholes
		k.forecast = k.demand.Forecast(k.installed, func(yield func(pack.Node) bool) {
			for _, entry := range k.log {
				for range entry.class.members.Len() {
					if !yield(entry.class.state) {
						return
					}
				}
			}
		})
	}
	if renew || k.seen-k.pricedAt >= repriceEvery {
		k.prices, k.pricedAt = slices.Grow(k.prices[:0], maxModels)[:max(1, len(k.free))], k.seen
		k.demand.ModelPrices(k.free, k.prices)
	}
}

// closeBooks drops the books, and with them the need for the dead classes in the log.
func (k *packer) closeBooks() {
	k.compact()
	clear(k.books)
}

// find returns the seat of least loss for a task of p.
func (k *packer) find(s search, p *part) (Seat, bool) {
	k.refresh()
	if b := k.book(p); b != nil {
		l, best := k.cheapestInBook(b, p)
		if l == nil {
			return Seat{}, false
		}
		if s.slots(p, l, 1) > 0 {
			return s.seatIn(p, l, best.hole), true
		}
	}
	s.cluster.refresh()
	var best quote
	var chosen *listing
	sampled := 0
	p.index.tree.Search(p.fits, func(l *listing) bool {
		q, _ := k.quote(l, p)
		if q.cost += k.price(l.node.model, p); chosen == nil || q.cost < best.cost {
			best, chosen = q, l
		}
		sampled++
		return sampled < sampleSize
	})
	if chosen == nil {
		return Seat{}, false
	}
	return s.seatIn(p, chosen, best.hole), true
}

// quote is the rise in a node's loss from taking a task, before the price of its model.
type quote struct {
	cost float64
	hole resource.Amount // for a fraction, what the GPU to take has left
}

// quote reports false if the node's GPUs cannot take p. Its CPUs and memory must.
func (k *packer) quote(l *listing, p *part) (best quote, ok bool) {
	n, c, f := l.node, l.node.class, k.forecast
	c.value(f)
	after := c.state
	after.CPUs, after.Memory = max(0, after.CPUs-p.forPricing.CPUs), max(0, after.Memory-p.forPricing.Memory)
	// Among equals the fullest node wins: by GPUs, and then by CPUs.
	before := c.loss - 1e-6*(c.total.Float()+after.CPUs/1000)
	if !p.fractional() {
		piece := c.piece
		if p.device > 0 && len(l.usable[0]) < len(n.gpus) {
			piece, _, _ = n.spare.measure(l.usable[0])
		}
		after.GPUs = after.GPUs.Minus(pack.WholeGPUs(p.device.Wholes()))
		return quote{cost: f.Loss(&after) - before}, piece >= p.device
	}
	previous, triedWhole := resource.Amount(0), false
	for _, at := range l.usable[0] {
		hole := n.spare.devices[at]
		if hole < p.device || hole == previous || hole == resource.One && triedWhole {
			continue
		}
		previous, triedWhole = hole, triedWhole || hole == resource.One
		after.GPUs = c.state.GPUs.Minus(f.GPU(hole.Float())).Plus(f.GPU((hole - p.device).Float()))
		if cost := f.Loss(&after) - before; !ok || cost < best.cost {
			best, ok = quote{cost, hole}, true
		}
	}
	return best, ok
}

func (k *packer) price(model int, p *part) float64 { return k.prices[model] * p.forPricing.GPUs }
