// Package device finds a host's CPUs, memory and devices, claims devices so that no two workers on the
// host use the same one, and watches their health and their use by other programs.
//
// [Discover] returns an [Inventory], whose Claim returns the [Claims] of one worker. A [Monitor] then
// keeps those in step with the worker's attempts, and samples the GPUs.
//
// # Where things are
//
//	finding     discover, declare, script, gpu, visible, provisioned, diagnose
//	claiming    claim, choose, demand, folder
//	watching    monitor, poller, sample, state, foreign, grants, health, examine
//	fencing     fence, proof
//	NVIDIA      nvidia*, smi, mig, topology, xid
//	AMD         amd
package device

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/cgroup"
)

// Options are the worker flags that bear on discovery, as typed.
type Options struct {
	Declare        []string // NAME=VALUE
	ResourcesFile  string
	PropertiesFile string
	Conf           []string // KEY=VALUE

	AMDVariable      string
	ForeignAllowance string // a size
	HealthScript     string
	HealthInterval   string
	NoFence          bool
}

// Inventory is what a worker found, and how it is to claim it.
type Inventory struct {
	// Capacity is everything that was found, before any claim. Its devices are sorted by name, and within
	// a name keep the order of their source.
	Capacity resource.Capacity
	Warnings []string

	amounts       map[resource.Name]int // how many to claim; zero for all that are left
	declared      map[resource.Name]bool
	uncoordinated bool
	claimsDir     string // spark.resources.dir
	provisioned   bool   // a pool's engine has set its size

	limits      limits
	amdVariable string
	allowance   allowance
	health      healthScript
	unfenced    bool

	driver  driver      // nil if no driver knows any GPU
	gpus    []gpu       // all that the driver knows, offered or not, in the host's order
	files   *fileMap    // nil without a driver
	listed  []string    // the GPUs' configured addresses; nil if they were discovered
	lost    []Condition // the GPUs that did not answer
	partial bool

	gpuWarnings []Warning // those of Warnings that the search for GPUs gave
}

// Discover finds what a worker with these options has. It claims nothing.
func Discover(ctx context.Context, options Options) (*Inventory, error) {
	return (&finder{component: spark.Worker, limits: defaultLimits}).discover(ctx, options)
}

// finder is the state of one discovery.
type finder struct {
	component spark.Component
	limits    limits

	declared  declarations
	requests  map[resource.Name]spark.Request
	filePath  string
	inFile    map[resource.Name][]string
	inventory Inventory
}

func (f *finder) discover(ctx context.Context, options Options) (*Inventory, error) {
	err := f.configure(options)
	if err == nil {
		err = f.findAll(ctx)
	}
	if err != nil {
		// A warning, such as of a misspelt key, is often the real cause.
		if warnings := f.inventory.Warnings; len(warnings) > 0 {
			err = fmt.Errorf("%w\nalso: %s", err, strings.Join(warnings, "\nalso: "))
		}
		return nil, err
	}
	return &f.inventory, nil
}

func (f *finder) configure(options Options) (err error) {
	f.declared, err = parseDeclarations(options.Declare)
	if err != nil {
		return err
	}
	if err := f.inventory.configureWatching(options, f.limits); err != nil {
		return err
	}
	conf, err := spark.LoadConf(options.PropertiesFile, options.Conf)
	if err != nil {
		return err
	}
	f.warn(conf.Misspelt(f.component)...)
	f.requests, err = conf.Requests(f.component)
	if err != nil {
		return err
	}
	coordinate, err := conf.Bool(spark.CoordinateKey, true)
	if err != nil {
		return err
	}
	f.inventory.uncoordinated = !coordinate
	f.inventory.claimsDir = conf[spark.ResourcesDirKey]
	f.filePath = cmp.Or(options.ResourcesFile, conf[f.component.ResourcesFileKey()])
	if f.filePath == "" {
		return nil
	}
	listing, err := spark.LoadResourcesFile(f.filePath, f.component)
	f.inFile = listing.Addresses
	f.warn(listing.Warnings...)
	return err
}

func (inv *Inventory) configureWatching(options Options, bounds limits) (err error) {
	inv.limits, inv.amdVariable = bounds, cmp.Or(strings.ToUpper(strings.TrimSpace(options.AMDVariable)), rocrVar)
	if choices := amdVariables[:3]; !slices.Contains(choices, inv.amdVariable) {
		return fmt.Errorf("--amd-variable %q: write one of %s", options.AMDVariable, strings.Join(choices, ", "))
	}
	inv.unfenced = options.NoFence
	inv.allowance, err = parseAllowance(options.ForeignAllowance)
	if err != nil {
		return fmt.Errorf("--foreign-allowance: %w", err)
	}
	inv.health, err = newHealthScript(options.HealthScript, options.HealthInterval, bounds)
	return err
}

func (f *finder) findAll(ctx context.Context) error {
	cpus, memory, err := hostSize()
	if err != nil {
		return fmt.Errorf("reading the size of memory: %w", err)
	}
	capacity := &f.inventory.Capacity
	capacity.CPUs = *cmp.Or(f.declared.cpus, &cpus)
	capacity.Memory = *cmp.Or(f.declared.memory, &memory)

	f.inventory.amounts = map[resource.Name]int{}
	f.inventory.declared = map[resource.Name]bool{}
	for _, name := range f.names() {
		devices, source, err := f.find(ctx, name)
		if err := cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
		_, declared := f.declared.addresses[name]
		if declared && len(devices) == 0 {
			continue
		}
		amount := f.requests[name].Amount
		if len(devices) < amount {
			return fmt.Errorf("%s has fewer addresses than its amount: the amount is %d, but %s gives %d", name, amount, source, len(devices))
		}
		capacity.Devices = append(capacity.Devices, devices...)
		f.inventory.amounts[name] = amount
		f.inventory.declared[name] = declared
	}
	return capacity.Validate()
}

// names returns every kind of device that there may be, sorted.
func (f *finder) names() []resource.Name {
	names := []resource.Name{resource.GPU}
	names = slices.AppendSeq(names, maps.Keys(f.declared.addresses))
	names = slices.AppendSeq(names, maps.Keys(f.inFile))
	names = slices.AppendSeq(names, maps.Keys(f.requests))
	slices.Sort(names)
	return slices.Compact(names)
}

// find returns the devices of one kind from the first source that has them, and a description of that
// source.
func (f *finder) find(ctx context.Context, name resource.Name) (devices []resource.Device, source string, err error) {
	if addresses, ok := f.declared.addresses[name]; ok {
		return f.at(ctx, name, addresses), "--declare", nil
	}
	request, requested := f.requests[name]
	addresses, inFile := f.inFile[name]
	switch {
	case inFile:
		source = "the resources file " + f.filePath
	case request.Addresses != nil:
		addresses, source = request.Addresses, "its addresses key"
	case requested && request.Amount == 0:
		return nil, "", nil
	case request.Script != "":
		addresses, source, err = f.runScript(ctx, request)
		if err != nil {
			return nil, "", err
		}
	default:
		if name == resource.GPU {
			devices = f.inventory.findGPUs(ctx)
		}
		if ctx.Err() == nil && requested && len(devices) == 0 {
			err = fmt.Errorf("%s has an amount of %d but no addresses: set %s, list them in a resources file, or use --declare",
				name, request.Amount, request.ScriptKey())
		}
		return devices, nvidiaSMI, err
	}
	if name == resource.GPU {
		f.warnIfNotVisible(addresses, source)
	}
	return f.at(ctx, name, addresses), source, nil
}

func (f *finder) at(ctx context.Context, name resource.Name, addresses []string) []resource.Device {
	if name == resource.GPU {
		return f.inventory.identifyGPUs(ctx, addresses)
	}
	return At(name, addresses)
}

func (f *finder) warn(warnings ...string) {
	f.inventory.Warnings = append(f.inventory.Warnings, warnings...)
}

// At returns a device of the given kind for each address.
func At(name resource.Name, addresses []string) []resource.Device {
	devices := make([]resource.Device, len(addresses))
	for i, address := range addresses {
		devices[i] = resource.Device{Name: name, Address: address}
	}
	return devices
}

// hostSize returns the CPUs and memory within this process's affinity and cgroups.
func hostSize() (cpus resource.Amount, memory resource.MiB, err error) {
	cpus = resource.Whole(runtime.NumCPU())
	memory, err = hostMemory()
	ceiling := cgroup.OwnCeiling()
	if ceiling.CPUs > 0 {
		// With less than one CPU no ordinary task would fit, though any can run.
		cpus = min(cpus, max(ceiling.CPUs, resource.One))
	}
	if ceiling.Memory > 0 {
		memory = min(memory, ceiling.Memory)
	}
	return cpus, memory, err
}
