package forecast

import (
	"slices"
	"time"
)

// Jobs that are yet to come often go before one that waits, since their users have had less. So each play
// has the past arrive again, in periods: first the latest period, then the one before it, and so on.
// Short periods foresee that a rush goes on, and whole days that it comes back tomorrow.
var periodHours = [plays]int{1, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48, 72, 96}

type arrival struct {
	at   time.Duration
	like *Past
}

// arrivals returns the jobs that come in one play, in order.
func (b *basis) arrivals(number int) (all []arrival) {
	period := time.Duration(periodHours[number]) * time.Hour
	for rest := b.recent; len(rest) > 0; {
		shift := max(0, b.Now.Sub(rest[len(rest)-1].submitted)).Truncate(period)
		from := b.Now.Add(-shift - period)
		first, _ := slices.BinarySearchFunc(rest[:len(rest)-1], from, func(p *Past, t time.Time) int { return p.submitted.Compare(t) })
		for _, p := range rest[first:] {
			if !p.once {
				at := shift + min(p.submitted.Sub(from), period)
				all = append(all, arrival{coarse(at, min(at, time.Hour)), p})
			}
		}
		rest = rest[:first]
	}
	return all
}
