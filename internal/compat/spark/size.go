package spark

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// Spark's defaults, and the smallest heap that it starts with.
const (
	defaultHeap           resource.MiB = 1024
	minHeap               resource.MiB = 450
	defaultMinOverhead    resource.MiB = 384
	defaultOverheadFactor              = 0.1
)

const (
	offHeapKey      = "spark.memory.offHeap.size"
	offHeapOnKey    = "spark.memory.offHeap.enabled"
	pythonMemoryKey = "spark.executor.pyspark.memory"
)

// Size is the resources that the driver, or one executor, takes.
type Size struct {
	Cores    int // 1 if not set, as on YARN and Kubernetes
	Heap     resource.MiB
	Overhead resource.MiB
	OffHeap  resource.MiB // OffHeap and Python are zero for the driver
	Python   resource.MiB
	Devices  []Request // the requests that have an amount, sorted by name
}

// Memory returns all the memory of s: what Spark would ask of YARN for it.
func (s Size) Memory() resource.MiB { return s.Heap + s.Overhead + s.OffHeap + s.Python }

// Request returns s in allot's terms.
func (s Size) Request() resource.Request {
	request := resource.Request{CPUs: resource.Whole(s.Cores), Memory: s.Memory()}
	for _, device := range s.Devices {
		request = request.WithDevice(device.Name, resource.Whole(device.Amount))
	}
	return request
}

// Size returns what the keys of component, the Driver or an Executor, ask for.
func (c Conf) Size(component Component) (Size, error) {
	return read(c, func(r *reader) Size { return r.sizeOf(component, minHeap) })
}

// WorkerSize is an executor's Size for a pool's worker, which starts no JVM and so may be smaller.
func (c Conf) WorkerSize() (Size, error) {
	return read(c.withCurrentKeys(), func(r *reader) Size { return r.sizeOf(Executor, 1) })
}

func (r *reader) sizeOf(component Component, leastHeap resource.MiB) Size {
	coresKey, heapKey := component.key("cores"), component.key("memory")
	size := Size{Cores: cmp.Or(r.positive(coresKey), 1)}
	if resource.Whole(size.Cores) > resource.MaxNodeCPUs {
		r.fail("%s is %d, but a node has at most %s CPUs", coresKey, size.Cores, resource.MaxNodeCPUs)
	}
	// The heap needs a unit, since Spark takes a bare number for MiB in some places and for bytes in others.
	size.Heap = r.size(heapKey, "", defaultHeap)
	if size.Heap < leastHeap {
		r.fail("%s is %s, but Spark needs at least %s", heapKey, r.Conf[heapKey], formatSize(leastHeap))
	}
	size.Overhead = r.overhead(component, size.Heap)
	if component == Executor {
		size.OffHeap = r.offHeap()
		size.Python = r.size(pythonMemoryKey, "m", 0)
	}
	size.Devices = r.devices(component)
	return size
}

func (r *reader) overhead(component Component, heap resource.MiB) resource.MiB {
	least := r.size(component.key("minMemoryOverhead"), "m", defaultMinOverhead)
	factor, key := defaultOverheadFactor, component.key("memoryOverheadFactor")
	if text, ok := r.Conf[key]; ok {
		factor, ok = parseDouble(text)
		if !ok || !(factor > 0 && factor*float64(heap) <= float64(resource.MaxMiB)) {
			r.fail("%s is %q: write a number above 0, such as 0.2", key, text)
		}
	}
	return r.size(component.key("memoryOverhead"), "m", max(resource.MiB(factor*float64(heap)), least))
}

func (r *reader) offHeap() resource.MiB {
	if !r.boolean(offHeapOnKey, false) {
		return 0
	}
	size := r.size(offHeapKey, "b", 0)
	if size == 0 {
		r.fail("%s is true, so %s must be 1m or more", offHeapOnKey, offHeapKey)
	}
	return size
}

// devices returns the requests of component that ask for something. Addresses
// without an amount ask for as many devices as they list.
func (r *reader) devices(component Component) (devices []Request) {
	requests := r.requests(component)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		request := requests[name]
		request.Amount = cmp.Or(request.Amount, len(request.Addresses))
		if request.Amount > resource.MaxNodeDevices {
			r.fail("%s is %d, but a node has at most %d devices", request.key(amountField), request.Amount, resource.MaxNodeDevices)
		}
		if request.Amount > 0 {
			devices = append(devices, request)
		}
	}
	return devices
}
