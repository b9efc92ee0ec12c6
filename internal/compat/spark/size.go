package spark

import (
	"cmp"
	"fmt"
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

// Size is what the driver, or one executor, takes.
type Size struct {
	Cores    int // 1 if not set, as on YARN and Kubernetes
	Heap     resource.MiB
	Overhead resource.MiB
	OffHeap  resource.MiB // an executor's only, like Python
	Python   resource.MiB
	Devices  []Request // those with an amount, sorted by name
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
func (c Conf) Size(component Component) (Size, error) { return c.sizeOf(component, minHeap) }

// WorkerSize is an executor's Size for a pool's worker, which starts no JVM and so may be smaller.
func (c Conf) WorkerSize() (Size, error) { return c.withCurrentKeys().sizeOf(Executor, 1) }

func (c Conf) sizeOf(component Component, leastHeap resource.MiB) (Size, error) {
	cores, err := c.positive(component.key("cores"))
	if err != nil {
		return Size{}, err
	}
	if resource.Whole(cores) > resource.MaxNodeCPUs {
		return Size{}, fmt.Errorf("%s is %d, but a node has at most %s CPUs", component.key("cores"), cores, resource.MaxNodeCPUs)
	}
	size := Size{Cores: cmp.Or(cores, 1)}
	size.Heap, err = c.heap(component, leastHeap)
	if err != nil {
		return Size{}, err
	}
	size.Overhead, err = c.overhead(component, size.Heap)
	if err != nil {
		return Size{}, err
	}
	if component == Executor {
		size.OffHeap, err = c.offHeap()
		if err != nil {
			return Size{}, err
		}
		size.Python, err = c.size(pythonMemoryKey, "m", 0)
		if err != nil {
			return Size{}, err
		}
	}
	size.Devices, err = c.devices(component)
	return size, err
}

func (c Conf) heap(component Component, least resource.MiB) (resource.MiB, error) {
	key := component.key("memory")
	// Spark takes a number alone for MiB in some places and for bytes in others.
	heap, err := c.size(key, "", defaultHeap)
	if err == nil && heap < least {
		return 0, fmt.Errorf("%s is %s, but Spark needs at least %s", key, c[key], formatSize(least))
	}
	return heap, err
}

func (c Conf) overhead(component Component, heap resource.MiB) (resource.MiB, error) {
	least, err := c.size(component.key("minMemoryOverhead"), "m", defaultMinOverhead)
	if err != nil {
		return 0, err
	}
	factor, key := defaultOverheadFactor, component.key("memoryOverheadFactor")
	if text, ok := c[key]; ok {
		factor, ok = parseDouble(text)
		if !ok || !(factor > 0 && factor*float64(heap) <= float64(resource.MaxMiB)) {
			return 0, fmt.Errorf("%s is %q: write a number above 0, such as 0.2", key, text)
		}
	}
	return c.size(component.key("memoryOverhead"), "m", max(resource.MiB(factor*float64(heap)), least))
}

func (c Conf) offHeap() (resource.MiB, error) {
	enabled, err := c.Bool(offHeapOnKey, false)
	if err != nil || !enabled {
		return 0, err
	}
	size, err := c.size(offHeapKey, "b", 0)
	if err == nil && size == 0 {
		return 0, fmt.Errorf("%s is true, so %s must be 1m or more", offHeapOnKey, offHeapKey)
	}
	return size, err
}

// devices returns the requests of component that ask for something. Addresses
// without an amount ask for as many devices as they list.
func (c Conf) devices(component Component) ([]Request, error) {
	requests, err := c.Requests(component)
	if err != nil {
		return nil, err
	}
	var devices []Request
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		request := requests[name]
		request.Amount = cmp.Or(request.Amount, len(request.Addresses))
		if request.Amount > resource.MaxNodeDevices {
			return nil, fmt.Errorf("%s is %d, but a node has at most %d devices", request.key(amountField), request.Amount, resource.MaxNodeDevices)
		}
		if request.Amount > 0 {
			devices = append(devices, request)
		}
	}
	return devices, nil
}
