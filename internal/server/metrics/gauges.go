package metrics

import (
	"cmp"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

// Cluster is the state of a cluster at one moment.
type Cluster struct {
	Nodes  []state.NodeStatus
	Queues []state.QueueStatus
	Jobs   map[string]Jobs // by queue
	Pools  []Pool

	Bookings []state.BookingStatus
}

// Pool is a pool's settings and its present state.
type Pool struct {
	state.Pool

	State   pool.State // empty while a server that is shutting down retires it
	Engine  string
	Note    string // why it is in that state
	RetryAt time.Time
	Workers []pool.WorkerReport
}

// gauges are made anew for each scrape, so that what has gone leaves no series behind.
type gauges struct{ *prometheus.Registry }

func newGauges() gauges { return gauges{prometheus.NewRegistry()} }

func (g gauges) vec(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(g).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
}

// count adds one to the gauge of a state, which is vec's last label. The other states
// get a series too, so that an alert sees a zero and not a gap.
func count[S ~string](vec *prometheus.GaugeVec, states []S, state S, labels ...string) {
	declare(vec, states, labels...)
	vec.WithLabelValues(append(labels, string(state))...).Inc()
}

func declare[S ~string](vec *prometheus.GaugeVec, states []S, labels ...string) {
	for _, state := range states {
		vec.WithLabelValues(append(labels, string(state))...)
	}
}

var (
	serverStates = []State{Leading, Standby, Failing, Stalled}
	nodeStates   = []state.NodeState{state.NodeReady, state.NodeAway, state.NodeDown, state.NodeDraining, state.NodeDrained, state.NodeSetAside, state.NodeSuspect}
	deviceStates = []state.DeviceState{state.DeviceReady, state.DeviceFaulty, state.DeviceDraining, state.DeviceDrained}
	poolStates   = []pool.State{pool.Connecting, pool.Ready, pool.Borrowing, pool.Failing, pool.Retiring}
	workerStates = []pool.WorkerState{pool.WorkerPending, pool.WorkerStarting, pool.WorkerIdle, pool.WorkerBusy, pool.WorkerAway, pool.WorkerReturning}
)

func (g gauges) state(state State) {
	count(g.vec("allot_server_state", "1 for the state that this server is in.", "state"), serverStates, state)
}

func (g gauges) cluster(c *Cluster, queueLabel func(path string) string, now time.Time) {
	g.nodes(c.Nodes)
	g.queues(c.Queues, queueLabel, c.offers())
	g.bookings(c.Bookings, c.offers())
	g.jobs(c.Jobs, now)
	g.pools(c.Pools)
}

func (g gauges) nodes(nodes []state.NodeStatus) {
	kind := []string{"partition", "resource", "model"}
	var (
		byState   = g.vec("allot_nodes", "Nodes.", "partition", "state")
		devices   = g.vec("allot_devices", "Devices of nodes that are not down.", append(kind, "state")...)
		allocated = g.vec("allot_allocated_devices", "Devices, and parts of them, that attempts have.", kind...)
		foreign   = g.vec("allot_foreign_devices", "Devices, and parts of them, in use outside this cluster.", kind...)
		free      = g.vec("allot_free_devices", "The rest of ready devices on ready nodes, held or not.", kind...)
		held      = g.vec("allot_held_devices", "Devices with a hold for waiting work.", kind...)
	)
	for _, n := range nodes {
		count(byState, nodeStates, n.State, n.Partition)
		if n.State == state.NodeDown {
			continue
		}
		for _, d := range n.Devices {
			labels := []string{n.Partition, string(d.Name), d.Model}
			var used, spare resource.Amount
			for _, share := range d.Shares {
				used += share.Amount
			}
			if n.State == state.NodeReady && d.State == state.DeviceReady {
				spare = d.Free
			}
			count(devices, deviceStates, d.State, labels...)
			allocated.WithLabelValues(labels...).Add(used.Float())
			foreign.WithLabelValues(labels...).Add(d.Foreign.Float())
			free.WithLabelValues(labels...).Add(spare.Float())
			held.WithLabelValues(labels...).Add(float64(min(len(d.HeldFor), 1)))
		}
	}
}

// offers returns the partitions that have nodes or pools, and the kinds of device in each. A job can
// name other partitions and devices, which must not become labels.
func (c *Cluster) offers() map[string]map[resource.Name]bool {
	offers := map[string]map[resource.Name]bool{"": {resource.GPU: true}}
	add := func(partition string, capacity resource.Capacity) {
		if offers[partition] == nil {
			offers[partition] = map[resource.Name]bool{}
		}
		for _, d := range capacity.Devices {
			offers[partition][d.Name] = true
		}
	}
	for _, n := range c.Nodes {
		add(n.Partition, n.Capacity)
	}
	for _, p := range c.Pools {
		add(p.Partition, p.Worker)
	}
	return offers
}

func (g gauges) queues(queues []state.QueueStatus, label func(path string) string, offers map[string]map[resource.Name]bool) {
	names := []string{"partition", "queue", "leaf"}
	// Each unit has a metric of its own, so that a sum over labels means something.
	amounts := func(name, help string) func(resource.Vector, string, []string) {
		cpus := g.vec("allot_queue_"+name+"_cpus", "CPUs "+help, names...)
		memory := g.vec("allot_queue_"+name+"_memory_bytes", "Memory "+help, names...)
		devices := g.vec("allot_queue_"+name+"_devices", "Devices "+help, append(names, "resource")...)
		return func(v resource.Vector, partition string, labels []string) {
			cpus.WithLabelValues(labels...).Add(v[resource.CPUs].Float())
			memory.WithLabelValues(labels...).Add(float64(v[resource.Memory]) * (1 << 20))
			for device := range offers[partition] {
				devices.WithLabelValues(append(labels, string(device))...).Add(v[device].Float())
			}
		}
	}
	var (
		guarantee = amounts("guarantee", "that a queue is guaranteed.")
		limit     = amounts("limit", "that a queue may have at most.")
		used      = amounts("used", "that a queue's attempts have.")
		borrowed  = amounts("borrowed", "that a queue has beyond its guarantee.")
		waiting   = amounts("waiting", "that a queue's waiting tasks ask for.")
		tasks     = g.vec("allot_queue_tasks", "Tasks that wait or run.", append(names, "state")...)
	)
	for _, q := range queues {
		if offers[q.Partition] == nil {
			continue
		}
		labels := []string{q.Partition, label(q.Path), strconv.FormatBool(q.Leaf)}
		guarantee(q.Guarantee, q.Partition, labels)
		limit(q.Limit, q.Partition, labels)
		used(q.Used, q.Partition, labels)
		borrowed(q.Borrowed, q.Partition, labels)
		waiting(q.Waiting, q.Partition, labels)
		tasks.WithLabelValues(append(labels, "waiting")...).Add(float64(q.WaitingTasks))
		tasks.WithLabelValues(append(labels, "running")...).Add(float64(q.RunningTasks))
	}
}

func (g gauges) bookings(bookings []state.BookingStatus, offers map[string]map[resource.Name]bool) {
	var (
		kept    = g.vec("allot_booked_gpus", "GPUs that bookings keep for their users now.", "partition")
		inUse   = g.vec("allot_booked_gpus_in_use", "Those of them that their users run on.", "partition")
		missing = g.vec("allot_booked_gpus_missing", "GPUs of present and coming bookings that have failed, with no replacement.", "partition")
	)
	for partition := range offers {
		kept.WithLabelValues(partition)
		inUse.WithLabelValues(partition)
		missing.WithLabelValues(partition)
	}
	for _, b := range bookings {
		missing.WithLabelValues(b.Partition).Add(float64(b.Missing))
		if b.Closed && !b.Maintenance {
			kept.WithLabelValues(b.Partition).Add(float64(b.Booked))
			inUse.WithLabelValues(b.Partition).Add(b.InUse)
		}
	}
}

func (g gauges) jobs(byQueue map[string]Jobs, now time.Time) {
	live := g.vec("allot_jobs", "Jobs that wait or run.", "queue", "state")
	longest := g.vec("allot_longest_wait_seconds", "Age of the oldest job that has yet to start.", "queue")
	for queue, jobs := range byQueue {
		live.WithLabelValues(queue, "waiting").Set(float64(jobs.Waiting))
		live.WithLabelValues(queue, "running").Set(float64(jobs.Running))
		if age := longest.WithLabelValues(queue); !jobs.Oldest.IsZero() {
			age.Set(max(now.Sub(jobs.Oldest), 0).Seconds())
		}
	}
}

func (g gauges) pools(pools []Pool) {
	state := g.vec("allot_pool_state", "1 for the state that a pool is in.", "pool", "state")
	workers := g.vec("allot_pool_workers", "Borrowed workers.", "pool", "state")
	most := g.vec("allot_pool_max_workers", "The most workers that a pool may borrow.", "pool")
	for _, p := range pools {
		count(state, poolStates, cmp.Or(p.State, pool.Connecting), p.Name)
		most.WithLabelValues(p.Name).Set(float64(p.MaxWorkers))
		declare(workers, workerStates, p.Name)
		for _, w := range p.Workers {
			workers.WithLabelValues(p.Name, string(w.State)).Inc()
		}
	}
}
