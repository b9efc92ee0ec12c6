package place

import (
	"slices"
	"time"
)

// Advance sets the time. It returns the nodes that will now end too soon for some constraints that they
// suited before.
func (c *Cluster) Advance(now time.Time) (shortened []*Node) {
	c.now = now
	if c.nextExpiry.IsZero() || !now.After(c.nextExpiry) {
		return nil
	}
	c.nextExpiry = time.Time{}
	for _, n := range c.nodes {
		before := len(n.listings)
		n.listings = slices.DeleteFunc(n.listings, func(l *listing) bool {
			expired := !c.lastsFor(n, l.index.Lasts)
			if expired {
				l.index.tree.Remove(&l.entry)
			}
			return expired
		})
		if len(n.listings) < before {
			shortened = append(shortened, n)
		}
	}
	c.packer.dropCaches()
	return shortened
}

// lastsFor reports whether n will exist for at least span. If so, it makes Advance check again when
// that stops being true.
func (c *Cluster) lastsFor(n *Node, span time.Duration) bool {
	if n.Until.IsZero() || span == 0 {
		return true
	}
	expiry := n.Until.Add(-span)
	if c.now.After(expiry) {
		return false
	}
	if c.nextExpiry.IsZero() || expiry.Before(c.nextExpiry) {
		c.nextExpiry = expiry
	}
	return true
}
