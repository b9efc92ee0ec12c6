package place

import "github.com/allot/allot/internal/model/resource"

// scoreCache holds one request's score on each node class, under one forecast. Each use reads the log
// of classes from where the last stopped, so a decision costs time in the classes that are new, and not
// in the number of nodes.
type scoreCache struct {
	byModel []candidateHeap // kept apart, because the models' prices change more often than the forecast
	read    int
}

type cacheKey struct {
	index     *index
	cpus, gpu resource.Amount
	memory    resource.MiB
}

// cacheFor returns p's cache, or nil if there are too many to make another.
func (pk *packer) cacheFor(p *part) *scoreCache {
	key := cacheKey{p.index, p.Request.CPUs, p.device, p.Request.Memory}
	cache := pk.caches[key]
	if cache == nil && len(pk.caches) < maxCaches {
		cache = &pk.storage[len(pk.caches)]
		cache.read, pk.caches[key] = 0, cache
		for len(cache.byModel) < len(pk.prices) {
			cache.byModel = append(cache.byModel, nil)
		}
		for model := range cache.byModel {
			cache.byModel[model] = cache.byModel[model][:0]
		}
	}
	return cache
}

// cheapestCached returns the listing with the lowest score for p, or nil if p fits nowhere.
func (pk *packer) cheapestCached(cache *scoreCache, p *part) (*listing, score) {
	for ; cache.read < len(pk.log); cache.read++ {
		entry := &pk.log[cache.read]
		if entry.piece < p.device || entry.cpus < p.Request.CPUs || entry.memory < p.Request.Memory {
			continue
		}
		if l := entry.class.members.First().listingIn(p.index); l != nil {
			if sc, ok := pk.score(l, p); ok {
				cache.byModel[l.node.model].add(candidate{sc, cache.read})
			}
		}
	}
	best := candidate{class: -1}
	for model := range pk.prices {
		heap := &cache.byModel[model]
		for len(*heap) > 0 && pk.log[(*heap)[0].class].dead() {
			heap.dropFirst()
		}
		if len(*heap) > 0 {
			first := (*heap)[0]
			first.cost += pk.price(model, p)
			if best.class < 0 || first.beats(best) {
				best = first
			}
		}
	}
	if best.class < 0 {
		return nil, score{}
	}
	return pk.log[best.class].class.members.First().listingIn(p.index), best.score
}

type candidate struct {
	score
	class int // its position in the log
}

func (c candidate) beats(other candidate) bool {
	return c.cost < other.cost || c.cost == other.cost && c.class < other.class
}

// candidateHeap is a binary heap with the cheapest first. It is on the path of every
// decision, where container/heap's calls and allocations would double the cost.
type candidateHeap []candidate

func (h *candidateHeap) add(added candidate) {
	heap, at := append(*h, added), len(*h)
	for ; at > 0 && added.beats(heap[(at-1)/2]); at = (at - 1) / 2 {
		heap[at] = heap[(at-1)/2]
	}
	heap[at], *h = added, heap
}

func (h *candidateHeap) dropFirst() {
	heap, last := (*h)[:len(*h)-1], (*h)[len(*h)-1]
	*h = heap
	for at := 0; at < len(heap); {
		child := 2*at + 1
		if child+1 < len(heap) && heap[child+1].beats(heap[child]) {
			child++
		}
		if child >= len(heap) || !heap[child].beats(last) {
			heap[at] = last
			return
		}
		heap[at], at = heap[child], child
	}
}
