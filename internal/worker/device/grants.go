package device

import (
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Grant is what an attempt was given.
type Grant struct {
	Devices []resource.Device
	Share   resource.Amount // its share of each GPU among them
	// Gang is the same for all members of one gang, and empty for any other task.
	Gang string
}

// grants has what attempts were given. An attempt without devices has no entry.
type grants map[job.AttemptID]Grant

// on returns the shares of the attempts that were given a device.
func (g grants) on(d resource.Device) map[job.AttemptID]resource.Amount {
	shares := map[job.AttemptID]resource.Amount{}
	for id, grant := range g {
		if slices.Contains(grant.Devices, d) {
			shares[id] = grant.Share
		}
	}
	return shares
}

// gangShares has, by gang and device, the largest share that the gang's members have had together. A
// member that ends first leaves its peers' memory on its card, so its share is remembered.
type gangShares map[string]map[resource.Device]resource.Amount

// update takes in the attempts that run, and forgets the gangs that have none.
func (known gangShares) update(running grants) {
	now := gangShares{}
	for _, grant := range running {
		if grant.Gang == "" {
			continue
		}
		if now[grant.Gang] == nil {
			now[grant.Gang] = map[resource.Device]resource.Amount{}
		}
		for _, d := range grant.Devices {
			now[grant.Gang][d] += grant.Share
		}
	}
	for gang, shares := range now {
		for d, earlier := range known[gang] {
			shares[d] = max(shares[d], earlier)
		}
	}
	clear(known)
	maps.Copy(known, now)
}

// mostContext is the most memory that CUDA takes on a card for a process that has only touched it, as
// programs do that count the cards or reach a peer. With lazy loading it takes a third of this.
const mostContext resource.MiB = 1536

// markPeers sets Host for each process that is on the card of another member of its gang.
func markPeers(card Card, given grants) {
	owners := given.on(card.Device)
	for i, p := range card.Processes {
		gang := given[p.Attempt].Gang
		if _, own := owners[p.Attempt]; own || gang == "" {
			continue
		}
		for _, id := range slices.Sorted(maps.Keys(owners)) {
			if given[id].Gang == gang {
				card.Processes[i].Host = id
				break
			}
		}
	}
}

// intruders returns the attempts that hold memory on a card that they were not given, beyond
// bare contexts and beyond what their gang has left of its shares there.
func intruders(card Card, given grants, gangs gangShares) (found []job.AttemptID) {
	held, contexts := map[job.AttemptID]resource.MiB{}, map[job.AttemptID]resource.MiB{}
	for _, p := range card.Processes {
		if p.Attempt != 0 && p.Memory > 0 {
			held[p.Attempt] += p.Memory
			contexts[p.Attempt] += min(p.Memory, mostContext)
		}
	}
	owners := given.on(card.Device)
	byGang := map[string]resource.MiB{}
	for id := range held {
		if _, own := owners[id]; !own {
			// Many small processes must not add up to a large part of the card.
			held[id] -= min(contexts[id], max(mostContext, card.Device.Memory/4))
		}
		byGang[given[id].Gang] += held[id]
	}
	for _, id := range slices.Sorted(maps.Keys(held)) {
		gang := given[id].Gang
		share := gangs[gang][card.Device]
		_, own := owners[id]
		if !own && held[id] > 0 && share < resource.One && byGang[gang] > partOf(card.Device.Memory, share) {
			found = append(found, id)
		}
	}
	return found
}

// partOf returns a share of some memory, rounded up.
func partOf(memory resource.MiB, share resource.Amount) resource.MiB {
	return resource.MiB(ceilDiv(int64(memory)*int64(share), int64(resource.One)))
}
