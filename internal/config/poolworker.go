package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/worker/device"
)

// poolsOwnFlags are the worker flags that worker_args may not have, with the key to use instead.
var poolsOwnFlags = map[string]string{
	"node-name": "name", "partition": "partition", "allow-users": "submitters",
	"borrowed": "worker", "as-worker": "run_as", "give-up-after": "give_up_after",
}

// readWorker finds the size to ask the engine for, and what a worker of that size offers to tasks.
func (d *poolDraft) readWorker(item yamlkeys.Value, given yamlkeys.Fields) {
	before := item.Source.Failures
	shape, hasShape := given.Get("worker")
	properties, hasProperties := given.Get("spark_properties")
	if !hasShape && !hasProperties {
		item.Failf("a pool needs the size of its workers: add worker: {cpus: 16, memory: 64Gi, gpu: 2}, or spark_properties")
	}
	d.offer = resource.Request{CPUs: resource.One}
	var executor spark.Size
	if hasProperties {
		executor = d.readExecutor(properties)
	}
	if hasShape {
		d.readShape(shape)
	}
	d.Size = pool.Size{CPUs: d.offer.CPUs, Memory: d.offer.Memory}
	d.offer.Memory = cmp.Or(d.offer.Memory, 1<<10)
	if !d.traits.DefaultsMemory {
		d.Size.Memory = d.offer.Memory
	}
	if d.traits.OverheadProperty != "" && hasProperties {
		d.Size.Memory += executor.Overhead
	} else if d.traits.OverheadProperty != "" {
		d.Size.Memory += max(384, d.offer.Memory/10) // as Spark does
	}
	for _, wanted := range d.offer.Devices {
		devices := pool.Devices{Name: wanted.Name, Count: wanted.Amount.Wholes()}
		if i := slices.IndexFunc(executor.Devices, func(r spark.Request) bool { return r.Name == wanted.Name }); i >= 0 {
			devices.Vendor, d.Args = executor.Devices[i].Vendor, append(d.Args, discoveryFlags(executor.Devices[i], devices.Count)...)
		}
		d.Size.Devices = append(d.Size.Devices, devices)
	}
	if args, ok := given.Get("worker_args"); ok {
		d.readWorkerArgs(args)
	}
	if item.Source.Failures > before {
		return
	}
	d.core.Worker = resource.Capacity{CPUs: d.offer.CPUs, Memory: d.offer.Memory}
	for _, wanted := range d.offer.Devices {
		for i := range min(wanted.Amount.Wholes(), resource.MaxNodeDevices+1-len(d.core.Worker.Devices)) {
			unit := resource.Device{Name: wanted.Name, Address: strconv.Itoa(i)}
			if unit.Name == resource.GPU {
				unit.Model, unit.Memory = d.gpu.Model, d.gpu.Memory
			}
			d.core.Worker.Devices = append(d.core.Worker.Devices, unit)
		}
	}
	if err := d.core.Worker.Validate(); err != nil {
		item.Failf("worker: %v", err)
	}
}

// readShape lays the resources under the key worker over the offer.
func (d *poolDraft) readShape(v yamlkeys.Value) {
	for _, entry := range v.EntriesBy(func(key string) string {
		name, _ := resource.ParseName(key)
		return string(name)
	}) {
		name, err := resource.ParseTypedName(entry.Key)
		before := v.Source.Failures
		switch {
		case yamlkeys.IsNull(entry.Node):
		case yamlkeys.Fold(entry.Key) == "gpumodel":
			d.gpu.Model = entry.Word()
		case yamlkeys.Fold(entry.Key) == "gpumemory":
			d.gpu.Memory = yamlkeys.Parse(entry, resource.ParseMiB)
		case err != nil:
			entry.Failf("%v", err)
		case name == resource.CPUs:
			d.offer.CPUs = yamlkeys.Parse(entry, resource.ParseAmount)
		case name == resource.Memory:
			d.offer.Memory = yamlkeys.Parse(entry, resource.ParseMiB)
		default:
			amount := yamlkeys.Parse(entry, resource.ParseAmount)
			d.offer = d.offer.WithDevice(name, amount)
			if amount%resource.One != 0 {
				entry.Failf("%s: an engine lends whole devices, which allot then divides: write a whole number", entry.Key)
			}
		}
		if v.Source.Failures == before && (name == resource.CPUs && d.offer.CPUs == 0 || name == resource.Memory && d.offer.Memory == 0) {
			entry.Failf("%s: a worker needs more than 0", entry.Key)
		}
	}
}

// readExecutor reads a file of Spark properties, and makes a worker offer what one executor needs. If
// the engine has an OverheadProperty, as Mesos does, the overhead is kept for the worker itself and is
// not offered.
func (d *poolDraft) readExecutor(v yamlkeys.Value) spark.Size {
	path := v.File()
	conf, err := spark.LoadConf(path, nil)
	if err != nil {
		v.Fail(err)
		return spark.Size{}
	}
	if overhead, set := conf[d.traits.OverheadProperty]; set && d.traits.OverheadProperty != "" {
		conf[string(spark.Executor)+".memoryOverhead"] = overhead
	}
	for _, warning := range conf.Misspelt(spark.Executor) {
		d.warnings = append(d.warnings, path+": "+warning)
	}
	size, err := conf.WorkerSize()
	if err != nil {
		v.Fail(fmt.Errorf("%s: %w", path, err))
		return spark.Size{}
	}
	d.offer = size.Request()
	if d.traits.OverheadProperty != "" {
		d.offer.Memory -= size.Overhead
	}
	return size
}

// discoveryFlags returns the flags that make a worker find its devices as a Spark executor would.
func discoveryFlags(request spark.Request, count int) []string {
	prefix := fmt.Sprintf("--conf=%s.resource.%s.", spark.Worker, request.Spelling)
	amount := prefix + "amount=" + strconv.Itoa(count)
	switch {
	case request.Addresses != nil:
		return []string{amount, prefix + "addresses=" + strings.Join(request.Addresses, ",")}
	case request.Script != "":
		return []string{amount, prefix + "discoveryScript=" + request.Script}
	}
	return nil
}

// readWorkerArgs reads the key worker_args. From its flags it takes the devices and labels, which the
// core must know before a worker has joined.
func (d *poolDraft) readWorkerArgs(v yamlkeys.Value) {
	var args []string
	for _, item := range v.Items() {
		// A flag and its value are often typed as one item, and several flags as one line.
		word := item.Word()
		if flag, _, _ := strings.Cut(word, " "); strings.HasPrefix(flag, "--") && (!strings.Contains(flag, "=") || strings.Contains(word, " --")) {
			args = append(args, strings.Fields(word)...)
		} else {
			args = append(args, word)
		}
	}
	set := pflag.NewFlagSet("worker", pflag.ContinueOnError)
	set.ParseErrorsAllowlist.UnknownFlags, set.Usage = true, func() {}
	declared, labels := set.StringArray("declare", nil, ""), set.StringArray("label", nil, "")
	for flag := range poolsOwnFlags {
		set.Bool(flag, false, "")
	}
	err := set.ParseAll(args, func(flag *pflag.Flag, text string) error {
		if key, own := poolsOwnFlags[flag.Name]; own {
			return fmt.Errorf("--%s is the pool's to set: use its key %s", flag.Name, key)
		}
		return flag.Value.Set(text)
	})
	if err == nil && set.NArg() > 0 {
		err = fmt.Errorf("%q is not a flag: write [--label, disk=ssd]", set.Arg(0))
	}
	if err == nil {
		d.offer, err = device.Declared(d.offer, *declared)
	}
	for _, label := range *labels {
		key, text, ok := strings.Cut(label, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" {
			err = cmp.Or(err, fmt.Errorf("--label %s: write KEY=VALUE", label))
		}
		if d.core.Labels == nil {
			d.core.Labels = map[string]string{}
		}
		d.core.Labels[key] = strings.TrimSpace(text)
	}
	v.Fail(err)
	d.Args = append(d.Args, args...)
}

// describeOffer returns a value for --borrowed.
func describeOffer(offer resource.Request) string {
	parts := []string{"cpus=" + offer.CPUs.String(), "memory=" + offer.Memory.String()}
	for _, devices := range offer.Devices {
		parts = append(parts, fmt.Sprintf("%s=%s", devices.Name, devices.Amount))
	}
	return strings.Join(parts, ",")
}
