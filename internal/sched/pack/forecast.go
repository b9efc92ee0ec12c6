package pack

import (
	"iter"
	"slices"
)

// The weights of the terms. docs/internals/packing.md says what each one protects.
const (
	// unfilledWeight prefers filling a GPU that is in use to starting on another.
	unfilledWeight = 0.25
	// wholeGPUs is the size of cluster up to which splitting a whole GPU counts as losing it, since it is
	// likely to be the last whole one. In larger clusters that counts for less.
	wholeGPUs = 8.0
	// fewGPUs is the size of cluster up to which the widest nodes stay empty while any other has room, whatever the demand.
	// There are too few of them for another to fall empty soon.
	fewGPUs = 64
	// cpuStarvedWeight and memoryStarvedWeight keep enough of each beside free GPUs.
	cpuStarvedWeight    = 0.5
	memoryStarvedWeight = 0.15
	// crampedWeight keeps enough of each beside free GPUs for one more task to fit at all.
	crampedWeight = 0.3
	// wideRoomWeight protects nodes that have room for a multi-GPU task, when such nodes are scarce.
	wideRoomWeight = 0.15
	// emptyingWeight steers tasks away from a node that will soon have such room.
	emptyingWeight = 6.0
	// scarceModelWeight keeps tasks that could run anywhere off the models that others need.
	scarceModelWeight = 0.6
)

const (
	// wideMargin makes room for multi-GPU tasks fully scarce while there is still twice what they are likely to need.
	wideMargin = 2
	// maxPressure bounds a model's price, in units of scarceModelWeight.
	maxPressure = 3
	// A rare request may come only after the few nodes that could take it have gone to tasks that could run anywhere. So these parts
	// of the demand are expected without having been seen: for the roomiest node whole, and for each model.
	unseenForRoomiest = 0.003
	unseenForModel    = 0.005
)

// Node is what is free on one node.
type Node struct {
	Model        Models // of its GPUs
	Installed    int    // GPUs, free or not
	CPUs, Memory float64
	GPUs         GPUs
}

// GPUs is the free parts of some GPUs, as one Forecast values them.
type GPUs struct {
	Wholes int
	usable float64 // what is likely to be used
	loss   float64
}

// Plus returns g and other together.
func (g GPUs) Plus(other GPUs) GPUs {
	return GPUs{g.Wholes + other.Wholes, g.usable + other.usable, g.loss + other.loss}
}

// Minus returns g without other.
func (g GPUs) Minus(other GPUs) GPUs {
	return GPUs{g.Wholes - other.Wholes, g.usable - other.usable, g.loss - other.loss}
}

// WholeGPUs returns n GPUs that are entirely free.
func WholeGPUs(n int) GPUs { return GPUs{Wholes: n, usable: float64(n)} }

// Forecast values the states of nodes. It does not change.
type Forecast struct {
	holes                *holes
	breaking             float64    // the loss in breaking a whole GPU
	cpus, memory         *shortfall // for each GPU
	taskCPUs, taskMemory *shortfall // for each task of at most one GPU
	wide                 []wideRoom
	sparing              int // in a small cluster, the GPUs of its widest nodes
}

// wideRoom is the value of a node's having room for one kind of multi-GPU request.
type wideRoom struct {
	gpus     int
	cpus     float64
	models   Models
	perSlot  float64
	emptying float64 // for a node that has all the GPUs free
}

// Forecast returns the forecast for a cluster. installed is the capacity of all its nodes together, and
// nodes yields what each has free now.
func (d *Demand) Forecast(installed Request, nodes iter.Seq[Node]) *Forecast {
	// Three imaginary requests keep the first real tasks from using up the CPUs beside idle GPUs.
	cpus, memory, total := d.cpus, d.memory, d.gpus
	for _, part := range []float64{0.25, 0.5, 1} {
		cpus.add(part*installed.CPUs/installed.GPUs, 1)
		memory.add(part*installed.Memory/installed.GPUs, 1)
		total++
	}
	if d.holes == nil || d.sinceSolved > d.whenSolved/4 {
		d.holes, d.whenSolved, d.sinceSolved = priceHoles(&d.fractions), d.whenSolved+d.sinceSolved, 0
	}
	f := &Forecast{
		holes: d.holes, breaking: min(1, wholeGPUs/installed.GPUs),
		cpus: cpus.shortfall(total), memory: memory.shortfall(total), wide: d.wideRooms(total, nodes),
		taskCPUs: d.taskCPUs.shortfall(total), taskMemory: d.taskMemory.shortfall(total),
	}
	if installed.GPUs <= fewGPUs {
		for n := range nodes {
			f.sparing = max(f.sparing, n.Installed)
		}
	}
	return f
}

// wideRooms values room for each multi-GPU request by its scarcity: the GPUs that
// such requests are likely to want of those still free, over the room left for them.
func (d *Demand) wideRooms(total float64, nodes iter.Seq[Node]) []wideRoom {
	wide := slices.Concat(d.wide, unseenWide(total, nodes))
	rooms := make([]wideRoom, len(wide))
	for i, w := range wide {
		rooms[i] = wideRoom{gpus: int(w.kind.GPUs), cpus: w.kind.CPUs, models: w.kind.Models}
	}
	wholes, slots := 0, make([]int, len(rooms))
	for n := range nodes {
		wholes += n.GPUs.Wholes
		for i := range rooms {
			slots[i] += rooms[i].slots(&n)
		}
	}
	for i, w := range wide {
		share := w.gpus / total
		scarcity := min(1, wideMargin*share*float64(wholes)/(w.kind.GPUs*float64(slots[i]+1)))
		rooms[i].perSlot = wideRoomWeight * scarcity * w.kind.GPUs
		rooms[i].emptying = emptyingWeight * scarcity * w.kind.GPUs * share
	}
	return rooms
}

// unseenWide returns two imaginary requests for a whole node. One keeps the first real tasks off the widest
// nodes. The other leaves those of them that have most CPUs until last.
func unseenWide(total float64, nodes iter.Seq[Node]) []weighted[Request] {
	widest, mostCPUs := 0, 0.0
	for n := range nodes {
		if n.Installed > widest {
			widest, mostCPUs = n.Installed, 0
		}
		if n.GPUs.Wholes == widest {
			mostCPUs = max(mostCPUs, n.CPUs)
		}
	}
	if widest <= 1 {
		return nil
	}
	return []weighted[Request]{
		{Request{GPUs: float64(widest), Models: AnyModel}, 1},
		{Request{GPUs: float64(widest), CPUs: 0.9 * mostCPUs, Models: AnyModel}, unseenForRoomiest * total},
	}
}

func (r *wideRoom) slots(n *Node) int {
	if n.GPUs.Wholes < r.gpus || n.Model&r.models == 0 {
		return 0
	}
	return int(min(float64(n.GPUs.Wholes/r.gpus), (n.CPUs+tolerance)/r.cpus))
}

// GPU values one GPU, of which left is free.
func (f *Forecast) GPU(left float64) GPUs {
	switch {
	case left >= 1:
		return WholeGPUs(1)
	case left <= 0:
		return GPUs{}
	}
	usable := f.holes[step(left)]
	return GPUs{usable: usable, loss: left - usable + unfilledWeight*left*(1-left) + f.breaking}
}

// Loss returns the GPUs that n is likely to strand, give or take a constant.
func (f *Forecast) Loss(n *Node) float64 {
	return n.GPUs.loss + f.starved(n) - f.roomForWide(n)
}

// starved returns how much of a node's free GPU will stay idle for lack of CPUs or memory.
func (f *Forecast) starved(n *Node) float64 {
	usable := n.GPUs.usable
	if usable < 1.0/steps {
		return 0
	}
	cramped := max(f.taskCPUs.above(n.CPUs), f.taskMemory.above(n.Memory))
	return usable * (cpuStarvedWeight*f.cpus.at(n.CPUs/usable) + memoryStarvedWeight*f.memory.at(n.Memory/usable) + crampedWeight*cramped)
}

// roomForWide returns the credit that n gets for having, or nearly having, room for multi-GPU tasks.
func (f *Forecast) roomForWide(n *Node) (credit float64) {
	if n.GPUs.Wholes == 0 {
		return 0
	}
	if n.GPUs.Wholes == f.sparing && f.sparing > 1 {
		credit = 2 * emptyingWeight * float64(f.sparing) // more than the terms below can come to
	}
	for i := range f.wide {
		if r := &f.wide[i]; n.Installed >= r.gpus && n.Model&r.models != 0 {
			near := float64(min(n.GPUs.Wholes, r.gpus)) / float64(r.gpus)
			credit += r.perSlot*float64(r.slots(n)) + r.emptying*near*near
		}
	}
	return credit
}

// ModelPrices sets the extra loss in taking one GPU of each model, given how many
// of each are free. It rises as the requests that name a model outgrow its part of
// what is free. Once any request names a model, the last few GPUs of every model are dear.
func (d *Demand) ModelPrices(free, prices []float64) {
	clear(prices)
	if len(d.bound) == 0 {
		return
	}
	var allFree float64
	for _, gpus := range free {
		allFree += gpus
	}
	for _, set := range d.bound {
		setFree := 1.0 / steps
		for model, gpus := range free {
			setFree += gpus * float64(set.kind>>model&1)
		}
		pressure := set.gpus / d.gpus / (setFree / max(allFree, setFree))
		for model := range prices {
			prices[model] += pressure * float64(set.kind>>model&1)
		}
	}
	for model, gpus := range free {
		prices[model] = scarceModelWeight * min(maxPressure, prices[model]+unseenForModel*allFree/(gpus+1))
	}
}
