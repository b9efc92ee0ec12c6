package sched

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/sched/place"
)

// shape is a request with its constraints. Demands with equal requests share one shape within a
// partition, and with it what is cached about where that fits.
type shape struct {
	partition     *partition
	key           string // in partition.shapes; empty if it is not shared
	need          place.Need
	placer        *place.Shape
	booked        *place.Shape // places it only on its user's booked GPUs; nil if there are none
	gang          *shape       // for a replacement, its gang's shape
	load          load
	resourceClass *resourceClass
	size          size

	demands    int
	lowerBound place.Bound
	failedIn   int64 // the last epoch in which it fitted nowhere, held room included

	feasibleAt int // the potentialVersion at which isFeasible was computed
	isFeasible bool
	noHoldAt   int // the holdVersion at which noHold was computed
	noHold     refusal
	wanted     []place.Placement // if noHold is crowdedOut, the placements that it would hold
}

func partitionOf(spec *job.Stage, leaf *queue.Queue) string {
	if spec.Partition != "" {
		return spec.Partition
	}
	return leaf.DefaultPartition
}

// stageNeed returns what one start of a stage must place in p, given its time limit. It leaves out what
// will pass, such as bookings.
func (s *Scheduler) stageNeed(p *partition, spec *job.Stage, limit time.Duration, user queue.User) place.Need {
	need := place.Need{Constraints: place.Constraints{Labels: spec.Require, GPUModels: spec.GPUModels, SparesSlices: p.sliced}, OnePerNode: spec.OnePerNode}
	need.HasLabel, need.Topology = spec.Same, place.Topology{Same: spec.Same, PreferSame: spec.PreferSame, Roomy: spec.Elastic()}
	need.Nodes, need.ExcludeNodes, need.WholeNode = spec.Nodes, spec.ExcludeNodes, spec.Exclusive
	need.Image = spec.Image.Ref != ""
	if s.namedUsers[user.Name] {
		need.User = user.Name // users whom no node names may all use the same nodes, and so share shapes
	}
	if p.expiring {
		need.Lasts = limit
	}
	for _, pl := range p.pools {
		if pl.Submitters == nil || pl.Submitters.Admits(user) {
			need.Pools = append(need.Pools, pl.Name)
		}
	}
	for _, role := range spec.AllRoles() {
		part := p.part(role, need.Constraints)
		part.Count = tasksPerStart(spec, role)
		if part.Count > 0 {
			need.Parts = append(need.Parts, part)
		}
	}
	return need
}

// need returns what one start of st must place in p.
func (s *Scheduler) need(p *partition, st *stage) place.Need {
	need := s.stageNeed(p, st.spec, st.timeLimit(), st.job.Owner)
	need.Bookings = s.bookingsOf(p, st.job)
	need.NeedsCurrentWorker = p.outdated && st.job.Spec.NeedsCurrentWorker(st.spec)
	return need
}

func (ds *dimensions) ofNeed(need place.Need) load {
	if len(need.Parts) == 1 && need.Parts[0].Count == 1 {
		return ds.ofRequest(need.Parts[0].Request)
	}
	var sum amounts
	for _, part := range need.Parts {
		sum.addAtMost(ds.ofRequest(part.Request), part.Count)
	}
	return ds.load(ds.vector(sum))
}

func appendKey(key []byte, need place.Need) []byte {
	for _, part := range need.Parts {
		for _, n := range []int64{
			int64(part.Count), int64(part.Request.CPUs), int64(part.Request.Memory),
			int64(part.Request.GPUMemory), int64(part.LeastShare), int64(len(part.Request.Devices)),
		} {
			key = binary.AppendVarint(key, n)
		}
		for _, d := range part.Request.Devices {
			key = binary.AppendVarint(append(append(key, d.Name...), ' '), int64(d.Amount))
		}
	}
	if need.Same != "" || len(need.PreferSame) > 0 {
		key = fmt.Appendf(key, "%q%q%t%q", need.Same, need.PreferSame, need.Roomy, need.Beside)
	}
	return need.AppendKey(strconv.AppendBool(append(key, 0), need.OnePerNode))
}

func (s *Scheduler) openShape(p *partition, need place.Need) *shape {
	key := appendKey(make([]byte, 0, 64), need)
	sh := p.shapes[string(key)]
	if sh == nil {
		sh = s.newShape(p, need)
		sh.key = string(key)
		p.shapes[sh.key] = sh
	}
	sh.demands++
	return sh
}

// openReplacementShape returns the shape of one member of st, which keeps off
// the other members' devices if the gang as a whole does, and keeps to the gang's domain.
func (s *Scheduler) openReplacementShape(p *partition, st *stage, rank int) *shape {
	gang := s.need(p, st)
	need := place.Need{Constraints: gang.Constraints, Parts: []place.Part{p.part(st.role(rank).Role, gang.Constraints)}}
	if labels := s.labelsOfGang(st); labels != nil {
		need.Topology = place.Topology{Same: gang.Same, PreferSame: gang.PreferSame, Beside: labels}
		if gang.Same != "" {
			need.Labels = map[string]string{gang.Same: labels[gang.Same]}
			maps.Copy(need.Labels, gang.Labels)
		}
	}
	if !need.Fractional() {
		return s.openShape(p, need)
	}
	need.Excludes = func(n *place.Node, position int) bool {
		return s.nodes[n.Name] != nil && slices.ContainsFunc(s.nodes[n.Name].attempts, func(a *attempt) bool {
			return a.stage == st && a.placement.Uses(a.node.resources, position)
		})
	}
	sh := s.newShape(p, need)
	sh.demands, sh.gang = 1, s.openShape(p, gang)
	return sh
}

// labelsOfGang returns the labels of the node of st's lowest rank that runs, or else of the lowest that has
// succeeded. It returns nil if there is none, or if st does not care.
func (s *Scheduler) labelsOfGang(st *stage) map[string]string {
	if st.spec.Same == "" && len(st.spec.PreferSame) == 0 {
		return nil
	}
	for _, state := range []job.State{job.Running, job.Succeeded} {
		for _, t := range inOrder(st.tasks) {
			if n := s.nodes[t.Placement.Node]; t.State == state && n != nil {
				return n.Labels
			}
		}
	}
	return nil
}

func (s *Scheduler) newShape(p *partition, need place.Need) *shape {
	s.queueQuota(p, s.queues.all[0])
	sh := &shape{partition: p, need: need, placer: p.cluster.Open(need), load: s.dimensions.ofNeed(need)}
	if len(need.Bookings) > 0 && sh.load.hasDevices() {
		need.OnlyBooked = true
		sh.booked = p.cluster.Open(need)
	}
	sh.resourceClass = s.resourceClass(p, sh.load)
	sh.lowerBound, sh.size = sh.placer.LowerBound(sh.resourceClass.device), sh.resourceClass.size(sh.load)
	return sh
}

func (sh *shape) close() {
	sh.demands--
	if sh.demands > 0 {
		return
	}
	sh.placer.Close()
	if sh.booked != nil {
		sh.booked.Close()
	}
	delete(sh.partition.shapes, sh.key)
	if sh.gang != nil {
		sh.gang.close()
	}
}

// find places sh in spare room, on booked GPUs if it can.
func (sh *shape) find(cursor *place.Cursor) []place.Placement {
	if sh.booked != nil {
		if placements := sh.booked.Find(cursor); placements != nil {
			return placements
		}
	}
	return sh.placer.Find(cursor)
}

func (sh *shape) isGang() bool { return sh.placer.Members() > 1 }

// feasible reports whether sh would fit if every known node were up and empty. For a gang with
// fractional members it also chooses the strictest spread that is feasible. NCCL refuses two ranks on
// one GPU, so it is better to wait for distinct GPUs than to start early.
func (s *Scheduler) feasible(sh *shape) bool {
	p := sh.partition
	if sh.feasibleAt == p.potentialVersion {
		return sh.isFeasible
	}
	need := sh.need
	need.Excludes = nil
	potential := p.potential.Open(need)
	defer potential.Close()
	if sh.isGang() && need.Fractional() && s.cfg.Placement == place.Pack {
		potential.Spread = place.DistinctDevices
	}
	for {
		sh.isFeasible = potential.Fits()
		if sh.isFeasible || potential.Spread == place.SharedDevices {
			break
		}
		potential.Spread++
	}
	sh.feasibleAt, sh.placer.Spread = p.potentialVersion, potential.Spread
	if sh.gang != nil {
		s.feasible(sh.gang)
		sh.placer.Spread = sh.gang.placer.Spread
	}
	if sh.booked != nil {
		sh.booked.Spread = sh.placer.Spread
	}
	return sh.isFeasible
}
