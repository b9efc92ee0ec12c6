package place

import "github.com/allot/allot/internal/resource"

// book is one request's quotes from all classes, under one forecast. It reads on in
// the log of classes where it left off, so a decision costs time in the classes that
// are new since, and not in nodes.
type book struct {
	byModel []bids // apart, since the models' prices move more often than the forecast
	read    int
}

type bookKey struct {
	index     *index
	cpus, gpu resource.Amount
	memory    resource.MiB
}

// book returns p's book, or nil if there are too many to open another.
func (k *packer) book(p *part) *book {
	key := bookKey{p.index, p.Request.CPUs, p.device, p.Request.Memory}
	b := k.books[key]
	if b == nil && len(k.books) < maxBooks {
		b = &k.shelf[len(k.books)]
		b.read, k.books[key] = 0, b
		for len(b.byModel) < len(k.prices) {
			b.byModel = append(b.byModel, nil)
		}
		for model := range b.byModel {
			b.byModel[model] = b.byModel[model][:0]
		}
	}
	return b
}

// cheapestInBook returns nil if p fits nowhere.
func (k *packer) cheapestInBook(b *book, p *part) (*listing, quote) {
	for ; b.read < len(k.log); b.read++ {
		entry := &k.log[b.read]
		if entry.piece < p.device || entry.cpus < p.Request.CPUs || entry.memory < p.Request.Memory {
			continue
		}
		if l := entry.class.members.First().listingIn(p.index); l != nil {
			if q, ok := k.quote(l, p); ok {
				b.byModel[l.node.model].add(bid{q, b.read})
			}
		}
	}
	best := bid{class: -1}
	for model := range k.prices {
		offers := &b.byModel[model]
		for len(*offers) > 0 && k.log[(*offers)[0].class].dead() {
			offers.dropFirst()
		}
		if len(*offers) > 0 {
			first := (*offers)[0]
			if first.cost += k.price(model, p); best.class < 0 || first.beats(best) {
				best = first
			}
		}
	}
	if best.class < 0 {
		return nil, quote{}
	}
	return k.log[best.class].class.members.First().listingIn(p.index), best.quote
}

type bid struct {
	quote
	class int // its position in the log
}

func (b bid) beats(other bid) bool {
	return b.cost < other.cost || b.cost == other.cost && b.class < other.class
}

// bids is a binary heap with the cheapest first. It is on the path of every
// decision, where container/heap's calls and allocations would double the cost.
type bids []bid

func (b *bids) add(added bid) {
	heap, at := append(*b, added), len(*b)
	for ; at > 0 && added.beats(heap[(at-1)/2]); at = (at - 1) / 2 {
		heap[at] = heap[(at-1)/2]
	}
	heap[at], *b = added, heap
}

func (b *bids) dropFirst() {
	heap, last := (*b)[:len(*b)-1], (*b)[len(*b)-1]
	*b = heap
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
