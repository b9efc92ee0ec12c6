package sched

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// MaxBookings bounds the bookings that have not ended.
const MaxBookings = 1000

// Authority says what the maker of a booking may take.
type Authority int

// The authorities.
const (
	OwnGuarantee Authority = iota // only the guarantee of the booking's queue
	Unpromised                    // also what no other queue is guaranteed
	Anything                      // also other queues' guarantees, and the room of work that is not preemptible
)

// Book accepts a booking and chooses its room, or refuses it with the cause. A From that is zero means
// now. Without a Queue, the booking counts against none.
func (s *Scheduler) Book(spec state.BookingSpec, authority Authority) (state.BookingStatus, error) {
	if spec.From.IsZero() {
		spec.From = s.now
	}
	if err := s.checkBookingSpec(&spec); err != nil {
		return state.BookingStatus{}, err
	}
	b := &booking{BookingRecord: state.BookingRecord{ID: s.bookings.last + 1, BookingSpec: spec}}
	payer, err := s.payerOf(&spec)
	if err != nil {
		return state.BookingStatus{}, err
	}
	if payer != nil {
		b.Queue = payer.Path
	}
	if b.GPUs == 0 {
		err = s.chooseNodes(b)
	} else {
		err = s.chooseGPUs(b)
	}
	if err == nil && authority != Anything {
		err = cmp.Or(s.checkGuarantees(b, payer, authority), s.checkIntruders(b))
	}
	if err != nil {
		return state.BookingStatus{}, err
	}
	s.bookings.last = b.ID
	b = s.addBooking(b.BookingRecord)
	s.changes.bookings.put(b.ID, &b.BookingRecord)
	s.timers.stop(&b.timer)
	s.tend(b)
	return s.bookingStatus(b), nil
}

func (s *Scheduler) checkBookingSpec(spec *state.BookingSpec) error {
	forSomeone := len(spec.Users.Users)+len(spec.Users.Groups) > 0
	switch {
	case len(s.bookings.byID) >= MaxBookings:
		return conflict("there are %d bookings, which is the limit", MaxBookings)
	case !spec.Until.After(spec.From) || !spec.Until.After(s.now):
		return errors.New("a booking must end after it begins, and in the future")
	case spec.Until.Sub(s.now) > job.MaxDuration:
		return errors.New("a booking must end within " + job.FormatDuration(job.MaxDuration))
	case forSomeone == spec.Maintenance:
		return errors.New("a booking is either for some users or for maintenance")
	case spec.Maintenance && (spec.GPUs != 0 || spec.Queue != ""):
		return errors.New("maintenance takes whole nodes, and counts against no queue")
	case spec.GPUs < 0 || spec.GPUs == 0 && spec.Nodes == "":
		return errors.New("a booking needs a number of GPUs, or names of nodes")
	}
	for pattern := range strings.SplitSeq(spec.Nodes, ",") {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%q is not a pattern for nodes' names, such as a-*", pattern)
		}
	}
	return s.checkNames(spec)
}

func (s *Scheduler) payerOf(spec *state.BookingSpec) (*queue.Queue, error) {
	if spec.Queue == "" {
		return nil, nil
	}
	named, err := s.cfg.Queues.Find(spec.Queue)
	return named.Listed(), err
}

func (b *booking) matches(n *node) bool {
	return n.Pool == "" && (b.Nodes == "" || slices.ContainsFunc(strings.Split(b.Nodes, ","), n.matches))
}

func (n *node) matches(pattern string) bool {
	matched, _ := path.Match(strings.TrimSpace(pattern), n.Name)
	return matched && n.Pool == ""
}

// checkNames refuses a booking that names a partition, a node or a model which the cluster lacks. A slip
// in one of several patterns would otherwise leave a machine unbooked.
func (s *Scheduler) checkNames(spec *state.BookingSpec) error {
	nodes := inOrder(s.nodes)
	if spec.Partition != "" {
		nodes = slices.DeleteFunc(nodes, func(n *node) bool { return n.Partition != spec.Partition })
		if len(nodes) == 0 {
			return notFound("no node is in partition %q", spec.Partition)
		}
	}
	for pattern := range strings.SplitSeq(spec.Nodes, ",") {
		if spec.Nodes != "" && !slices.ContainsFunc(nodes, func(n *node) bool { return n.matches(pattern) }) {
			return notFound("no node of the cluster's own matches %q", strings.TrimSpace(pattern))
		}
	}
	for _, model := range spec.GPUModels {
		isModel := func(gpu resource.Device) bool { return place.Constraints{GPUModels: []string{model}}.AllowsGPU(gpu, 0) }
		if !slices.ContainsFunc(nodes, func(n *node) bool { return slices.ContainsFunc(n.Capacity.Devices, isModel) }) {
			return notFound("no node has a GPU of model %q", model)
		}
	}
	return nil
}

// rivalsOn returns the other bookings that have some of n during b.
func (s *Scheduler) rivalsOn(n *node, b *booking) []*booking {
	return slices.DeleteFunc(slices.Clone(s.bookings.on[n.Name]), func(other *booking) bool { return other.ID == b.ID || !b.overlaps(other) })
}

func (b *booking) overlaps(other *booking) bool {
	return b.From.Before(other.Until) && other.From.Before(b.Until)
}

func (n *node) room(positions []int) state.Placement {
	request := job.DefaultRequest().WithDevice(resource.GPU, resource.One)
	return recordOf(place.Placement{Node: n.resources, Request: &request, Devices: positions})
}

// chooseNodes gives b the whole of each node that it matches.
func (s *Scheduler) chooseNodes(b *booking) error {
	var first *node
	for _, n := range inOrder(s.nodes) {
		if !b.matches(n) || b.Partition != "" && n.Partition != b.Partition {
			continue
		}
		first = cmp.Or(first, n)
		switch rivals := s.rivalsOn(n, b); {
		case len(rivals) > 0:
			return conflict("booking %d has some of node %s at that time", rivals[0].ID, n.Name)
		case !b.Maintenance && n.Partition != first.Partition:
			return fmt.Errorf("nodes %s and %s are in different partitions: make a booking for each", first.Name, n.Name)
		case !b.Maintenance && !n.bookable():
			return conflict("node %s is %s, so it cannot be promised", n.Name, n.shownState())
		}
		b.Rooms = append(b.Rooms, n.room(n.gpuPositions()))
	}
	if !b.Maintenance {
		b.Partition = first.Partition
	}
	return nil
}

// bookable reports whether n can be counted on. Maintenance is left out, since it has its own times.
func (n *node) bookable() bool { return !n.Down && !n.withdrawn() }

// chooseGPUs adds GPUs to b's rooms until it has them all, on as few nodes as it can. Among equals it
// prefers the nodes with the least work to evict.
func (s *Scheduler) chooseGPUs(b *booking) error {
	type choice struct {
		node      *node
		positions []int
		cost      int
	}
	var (
		choices      []choice
		rivals       []state.BookingID
		total, found int
	)
	for _, n := range cmp.Or(s.findPartition(b.Partition), &partition{}).nodes {
		if !b.matches(n) || !n.bookable() || len(n.Users) > 0 && slices.ContainsFunc(b.Users.Users, func(user string) bool { return !slices.Contains(n.Users, user) }) {
			continue
		}
		c := choice{node: n, positions: s.bookableGPUs(b, n)}
		total += len(c.positions)
		for _, rival := range s.rivalsOn(n, b) {
			taken, whole := rival.positionsOn(n)
			c.positions, rivals = slices.DeleteFunc(c.positions, func(at int) bool { return whole || slices.Contains(taken, at) }), append(rivals, rival.ID)
		}
		slices.SortStableFunc(c.positions, func(x, y int) int { return cmp.Compare(b.costOf(n, x), b.costOf(n, y)) })
		for _, at := range c.positions[:min(len(c.positions), b.GPUs)] {
			c.cost += b.costOf(n, at)
		}
		choices, found = append(choices, c), found+len(c.positions)
	}
	switch wanted := b.GPUs - countGPUs(b.Rooms); {
	case total < wanted:
		return conflict("it needs %s, and the suitable nodes that are up have %d", describeGPUs(wanted), total)
	case found < wanted:
		return conflict("it needs %s, and beside %s there is room for %d at that time", describeGPUs(wanted), listOf("booking", distinct(rivals)), found)
	}
	for wanted := b.GPUs - countGPUs(b.Rooms); wanted > 0; {
		best := slices.MinFunc(choices, func(x, y choice) int {
			return cmp.Or(cmp.Compare(min(len(y.positions), wanted), min(len(x.positions), wanted)), cmp.Compare(x.cost, y.cost), cmp.Compare(len(x.positions), len(y.positions)))
		})
		choices = slices.DeleteFunc(choices, func(c choice) bool { return c.node == best.node })
		room := best.node.room(slices.Sorted(slices.Values(best.positions[:min(len(best.positions), wanted)])))
		wanted -= len(room.Devices)
		if at := slices.IndexFunc(b.Rooms, func(had state.Placement) bool { return had.Node == room.Node }); at >= 0 {
			b.Rooms[at].Devices = append(b.Rooms[at].Devices, room.Devices...)
		} else {
			b.Rooms = append(b.Rooms, room)
		}
	}
	return nil
}

// bookableGPUs returns the positions of n's GPUs that suit b, and that it does not have yet.
func (s *Scheduler) bookableGPUs(b *booking, n *node) []int {
	return slices.DeleteFunc(n.gpuPositions(), func(at int) bool {
		gpu := n.Capacity.Devices[at]
		return n.device(at).withdrawn() || !(place.Constraints{GPUModels: b.GPUModels}).AllowsGPU(gpu, 0) ||
			slices.ContainsFunc(b.Rooms, func(room state.Placement) bool {
				return room.Node == n.Name && slices.ContainsFunc(room.Devices, func(g resource.Grant) bool { return g.Is(gpu) })
			})
	})
}

// costOf weighs the work that b would have to evict from one GPU.
func (b *booking) costOf(n *node, at int) (cost int) {
	const notPreemptible = 1 << 20
	for _, a := range n.attempts {
		switch {
		case !a.placement.Uses(n.resources, at) || b.admits(a.stage.job) || !a.deadline().After(b.From):
		case a.stage.spec.Preemptible:
			cost++
		default:
			cost += notPreemptible
		}
	}
	return cost
}

func describeGPUs(n int) string { return resource.GPU.Describe(resource.Whole(n)) }

func countGPUs(rooms []state.Placement) (gpus int) {
	for _, room := range rooms {
		gpus += len(room.Devices)
	}
	return gpus
}

// soundRooms returns a copy of b's rooms, without the GPUs that cannot be counted on.
func (s *Scheduler) soundRooms(b *booking) (rooms []state.Placement) {
	for _, room := range b.Rooms {
		n := s.nodes[room.Node]
		if n == nil || !n.bookable() || n.Partition != b.Partition {
			continue
		}
		positions, _ := b.positionsOn(n)
		if sound := slices.DeleteFunc(positions, func(at int) bool { return n.device(at).withdrawn() }); len(sound) > 0 {
			rooms = append(rooms, n.room(sound))
		}
	}
	return rooms
}

// replaceMissing gives a booking of a number of GPUs others in place of those that have failed, if there
// are enough.
func (s *Scheduler) replaceMissing(b *booking) {
	mended := &booking{BookingRecord: b.BookingRecord}
	mended.Rooms = s.soundRooms(b)
	if countGPUs(mended.Rooms) >= b.GPUs {
		return
	}
	if s.chooseGPUs(mended) == nil {
		s.setRooms(b, mended.Rooms)
		s.changes.bookings.put(b.ID, &b.BookingRecord)
	}
}

// checkIntruders refuses a booking that would evict running work that is not preemptible.
func (s *Scheduler) checkIntruders(b *booking) error {
	for _, a := range s.intruders(b) {
		if !a.stage.spec.Preemptible && !a.stopping() {
			return conflict("%s runs on node %s, is not preemptible, and may not have ended by then: an administrator can evict it with --force", a.stage.job.title(), a.Node)
		}
	}
	return nil
}

// checkGuarantees refuses a booking that takes more than its maker may, at any time while it lasts.
func (s *Scheduler) checkGuarantees(b *booking, payer *queue.Queue, authority Authority) error {
	tree := s.cfg.Queues
	switch {
	case authority == OwnGuarantee && payer == nil:
		return errors.New("only an administrator may make a booking that counts against no queue")
	case b.Maintenance || authority == Unpromised && !tree.HasGuarantees():
		return nil
	}
	shares := tree.Divide(b.Partition, s.findPartition(b.Partition).knownTotal())
	guarantee := func(q *queue.Queue) resource.Amount { return shares[q.Index].Guarantee[resource.GPU] }
	all := slices.DeleteFunc(append(inOrder(s.bookings.byID), b), func(other *booking) bool {
		return other.Maintenance || other.Partition != b.Partition || !b.overlaps(other)
	})
	for _, latest := range all {
		booked := bookedByQueue(tree, all, later(latest.From, b.From))
		if authority == OwnGuarantee && booked[payer] > guarantee(payer) {
			return conflict("queue %s would have %s booked at once, and is guaranteed %s", payer.Path, resource.GPU.Describe(booked[payer]), guarantee(payer))
		}
		taken, others := booked[tree.Queues[0]], []string(nil)
		for _, q := range tree.Others(payer) {
			if unbooked := guarantee(q) - booked[q]; unbooked > 0 {
				taken, others = taken+unbooked, append(others, q.Path)
			}
		}
		if over := taken - guarantee(tree.Queues[0]); over > 0 && len(others) > 0 {
			return conflict("it would take %s from the guarantee of %s: name with --queue the queue whose guarantee it may use, or have an administrator add --force",
				resource.GPU.Describe(over), listOf("queue", others))
		}
	}
	return nil
}

// bookedByQueue returns the GPUs that are booked at one time in each queue or below it.
func bookedByQueue(tree *queue.Tree, all []*booking, at time.Time) map[*queue.Queue]resource.Amount {
	booked := map[*queue.Queue]resource.Amount{}
	for _, b := range all {
		for q := cmp.Or(tree.Lookup(b.Queue), tree.Queues[0]); q != nil && !at.Before(b.From) && at.Before(b.Until); q = q.Parent {
			booked[q] += resource.Whole(countGPUs(b.Rooms))
		}
	}
	return booked
}
