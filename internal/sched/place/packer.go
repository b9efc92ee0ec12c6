package place

import (
	"slices"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/pack"
)

const (
	// maxCaches bounds how many requests have a scoreCache at one time. For any others, the packer
	// compares only the sampleSize fullest nodes that fit.
	maxCaches  = 256
	sampleSize = 48

	// A forecast lasts for twice as many tasks as there are nodes, but at least minEpoch.
	// It draws on the tasks of about the last epochsRemembered.
	minEpoch         = 256
	epochsRemembered = 8
	repriceEvery     = 16
)

// packer places each single task on the node where it adds least to the GPU capacity that is likely to
// be stranded. Package pack estimates that amount, which it calls a node's loss.
type packer struct {
	nodeClasses
	installed pack.Request // on all nodes together
	nodes     int
	unified   int // nodes whose GPU draws on the node's memory

	demand   pack.Demand
	seen     int // tasks
	forecast *pack.Forecast
	madeAt   struct{ seen, wholes int }
	prices   []float64 // by model
	pricedAt int

	caches  map[cacheKey]*scoreCache
	storage [maxCaches]scoreCache // the values of caches, reused to avoid allocation
}

func newPacker() *packer {
	return &packer{nodeClasses: nodeClasses{byKey: map[classKey]*nodeClass{}}, caches: map[cacheKey]*scoreCache{}}
}

// resize counts n's capacity, times sign.
func (pk *packer) resize(n *Node, sign int) {
	pk.nodes += sign
	if n.unified {
		pk.unified += sign
	}
	pk.installed.GPUs += float64(sign * len(n.gpus))
	if len(n.gpus) > 0 {
		pk.installed.CPUs += float64(sign) * n.Capacity.CPUs.Float()
		pk.installed.Memory += float64(sign) * gibibytes(n.Capacity.Memory)
	}
	pk.forecast = nil
}

// Observe adds one request for s to the demand from which the packer forecasts, whether or not it fits.
func (s *Shape) Observe() {
	pk := s.cluster.packer
	for i := range s.parts {
		p := &s.parts[i]
		request := p.forPricing
		if len(p.index.GPUModels) > 0 {
			request.Models = p.index.models
		}
		pk.demand.Add(request, p.Count)
		pk.seen++
	}
}

// handles reports whether the packer places p. Best fit is used instead if the cluster has no GPU to
// strand, if p asks for other devices, or if what p takes depends on the node.
func (pk *packer) handles(p *part) bool {
	return pk.installed.GPUs > 0 && pk.unified == 0 && !p.byCard && !p.index.singlesOutNodes() &&
		(len(p.Request.Devices) == 0 || len(p.Request.Devices) == 1 && p.forPricing.GPUs > 0)
}

// refresh makes a new forecast when the demand or the cluster has moved on.
func (pk *packer) refresh() {
	pk.sort()
	epoch := max(minEpoch, 2*pk.nodes)
	then, now := pk.madeAt.wholes+32, pk.wholes+32
	since := pk.seen - pk.madeAt.seen
	renew := pk.forecast == nil || since > min(epoch, pk.madeAt.seen/2) || 2*max(then, now) > 3*min(then, now)
	if renew || len(pk.log) > 2*len(pk.byKey)+epoch {
		pk.dropCaches()
	}
	if renew {
		pk.demand.Forget(epochsRemembered * epoch)
		pk.madeAt.seen, pk.madeAt.wholes = pk.seen, pk.wholes
		pk.forecast = pk.demand.Forecast(pk.installed, func(yield func(pack.Node) bool) {
			for _, entry := range pk.log {
				for range entry.class.members.Len() {
					if !yield(entry.class.state) {
						return
					}
				}
			}
		})
	}
	if renew || pk.seen-pk.pricedAt >= repriceEvery {
		pk.prices, pk.pricedAt = slices.Grow(pk.prices[:0], maxModels)[:max(1, len(pk.free))], pk.seen
		pk.demand.ModelPrices(pk.free, pk.prices)
	}
}

// dropCaches drops the score caches. They refer to positions in the log, so the dead classes can then
// be removed from that.
func (pk *packer) dropCaches() {
	pk.compact()
	clear(pk.caches)
}

// find returns the placement that adds the least loss for a task of p.
func (pk *packer) find(s search, p *part) (Placement, bool) {
	pk.refresh()
	if cache := pk.cacheFor(p); cache != nil {
		l, best := pk.cheapestCached(cache, p)
		if l == nil {
			return Placement{}, false
		}
		if s.slots(p, l, 1) > 0 {
			return s.placeInHole(p, l, best.hole), true
		}
	}
	s.cluster.refresh()
	var best score
	var chosen *listing
	sampled := 0
	p.index.tree.Search(p.fits, func(l *listing) bool {
		sc, _ := pk.score(l, p)
		sc.cost += pk.price(l.node.model, p)
		if chosen == nil || sc.cost < best.cost {
			best, chosen = sc, l
		}
		sampled++
		return sampled < sampleSize
	})
	if chosen == nil {
		return Placement{}, false
	}
	return s.placeInHole(p, chosen, best.hole), true
}

// score is the rise in a node's loss from taking a task, before the price of its model.
type score struct {
	cost float64
	hole resource.Amount // for a fraction, what the GPU to take has left
}

// score returns the cost of placing p on l's node, or false if its GPUs cannot take p. The caller has
// checked CPUs and memory.
func (pk *packer) score(l *listing, p *part) (best score, ok bool) {
	n, c, f := l.node, l.node.class, pk.forecast
	c.value(f)
	after := c.state
	after.CPUs, after.Memory = max(0, after.CPUs-p.forPricing.CPUs), max(0, after.Memory-p.forPricing.Memory)
	// Among equals the fullest node wins: by GPUs, and then by CPUs.
	before := c.loss - 1e-6*(c.total.Float()+after.CPUs/1000)
	if !p.fractional() {
		piece := c.piece
		if p.device > 0 && len(l.usable[0]) < len(n.gpus) {
			piece, _, _ = n.spare.summarize(l.usable[0])
		}
		after.GPUs = after.GPUs.Minus(pack.WholeGPUs(p.device.Wholes()))
		return score{cost: f.Loss(&after) - before}, piece >= p.device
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
			best, ok = score{cost, hole}, true
		}
	}
	return best, ok
}

func (pk *packer) price(model int, p *part) float64 { return pk.prices[model] * p.forPricing.GPUs }
