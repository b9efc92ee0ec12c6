package place

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Topology says how close together a gang's members must or should be. A domain is the nodes that agree
// in one label and in all wider ones, so a rack's name need be unique only within its block.
type Topology struct {
	Same       string   // all members must agree in this label
	PreferSame []string // labels to try in turn, the narrowest first
	// Roomy chooses the domain with the most room, for a gang that will grow. Otherwise it is the one with
	// the least that is enough.
	Roomy bool
	// Beside, if set, is the labels of a member that already runs. The one task to place must or should
	// agree with it.
	Beside map[string]string
}

func (t *Topology) isSet() bool { return t.Same != "" || len(t.PreferSame) > 0 }

// labels returns all of t's labels, the narrowest first.
func (t *Topology) labels() []string {
	if t.Same == "" {
		return t.PreferSame
	}
	return append(slices.Clone(t.PreferSame), t.Same)
}

// domainOf names the domain of a node with those labels at one level. It reports whether there is one.
func domainOf(node map[string]string, level []string) (string, bool) {
	if len(level) == 1 {
		value, ok := node[level[0]]
		return value, ok
	}
	values := make([]string, len(level))
	for i, label := range level {
		values[i] = node[label]
	}
	_, ok := node[level[0]]
	return strings.Join(values, "\x00"), ok
}

// domain restricts a search to some nodes. The zero value has them all.
type domain struct {
	level []string
	name  string
}

func (d domain) has(n *Node) bool {
	if d.level == nil {
		return true
	}
	name, ok := domainOf(n.Labels, d.level)
	return ok && name == d.name
}

// findTogether tries each level of s's topology in turn, and at last all the nodes if it may.
func (s *Shape) findTogether() []Placement {
	labels := s.topology.labels()
	for i := range labels {
		for _, within := range s.domainsWithRoom(labels[i:]) {
			if placements := s.findGang(within); placements != nil {
				return s.inRankOrder(placements)
			}
		}
	}
	if s.topology.Same != "" {
		return nil
	}
	return s.inRankOrder(s.findGang(domain{}))
}

// domainsWithRoom returns the domains of one level that have room for each part by itself, the best first.
func (s *Shape) domainsWithRoom(level []string) (domains []domain) {
	if s.topology.Beside != nil {
		if name, ok := domainOf(s.topology.Beside, level); ok {
			domains = append(domains, domain{level, name})
		}
		return domains
	}
	s.cluster.refresh()
	const enough = 1 << 16
	slots, search := map[string][]int{}, s.newSearch()
	for i := range s.parts {
		p := &s.parts[i]
		p.index.tree.Search(p.fits, func(l *listing) bool {
			if name, ok := domainOf(l.node.Labels, level); ok {
				if slots[name] == nil {
					slots[name] = make([]int, len(s.parts))
				}
				slots[name][i] += search.slots(p, l, enough)
			}
			return true
		})
	}
	for _, name := range slices.Sorted(maps.Keys(slots)) {
		if s.enough(slots[name]) {
			domains = append(domains, domain{level, name})
		}
	}
	largest := s.largestFirst()[0]
	slices.SortStableFunc(domains, func(a, b domain) int {
		if s.topology.Roomy {
			a, b = b, a
		}
		return cmp.Compare(slots[a.name][largest], slots[b.name][largest])
	})
	return domains
}

// enough reports whether there are as many slots as members, for each part.
func (s *Shape) enough(slots []int) bool {
	for i := range s.parts {
		if slots[i] < s.parts[i].Count {
			return false
		}
	}
	return true
}

// inRankOrder sorts each part's placements along the labels, the widest first, so that neighbouring ranks
// are close together.
func (s *Shape) inRankOrder(placements []Placement) []Placement {
	if placements == nil {
		return nil
	}
	labels := s.topology.labels()
	for _, p := range s.parts {
		slices.SortStableFunc(placements[p.first:][:p.Count], func(a, b Placement) int {
			for _, label := range slices.Backward(labels) {
				if c := cmp.Compare(a.Node.Labels[label], b.Node.Labels[label]); c != 0 {
					return c
				}
			}
			return cmp.Compare(a.Node.seq, b.Node.seq)
		})
	}
	return placements
}
