package spark

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
)

const taskCPUsKey = "spark.task.cpus"

// Profile is what each task of a Spark stage asks for.
type Profile struct {
	CPUs    int
	Devices map[resource.Name]float64 // floats, as in Spark, so that the number of slots rounds as Spark's does
}

// Slots is how many tasks one executor runs at once.
type Slots struct {
	Count    int
	Limiting resource.Name // the resource that runs out first; empty if none does
}

var variablePattern = lazy.Regexp(`\$\{[^{}]+\}`)

// defaultProfile returns what the spark.task keys ask for.
func (r *reader) defaultProfile() Profile {
	expanded := reader{Conf: Conf{}}
	if text, ok := r.Conf[taskCPUsKey]; ok {
		expanded.Conf[taskCPUsKey] = variablePattern().ReplaceAllStringFunc(text, func(variable string) string {
			if value, ok := r.Conf[variable[2:len(variable)-1]]; ok {
				return value
			}
			return variable
		})
	}
	profile := Profile{CPUs: max(expanded.positive(taskCPUsKey), 1), Devices: map[resource.Name]float64{}}
	r.err = cmp.Or(r.err, expanded.err)
	for _, request := range r.named(Task) {
		if amount := r.taskAmount(request); amount > 0 {
			profile.Devices[request.Name] = amount
		}
	}
	return profile
}

func (r *reader) taskAmount(request Request) float64 {
	key := request.key(amountField)
	if !r.has(key) {
		key = request.key(countField)
	}
	text := r.Conf[key]
	amount, ok := parseDouble(text)
	switch {
	case !r.has(key):
		r.failWithoutAmount(request)
	case !ok || !(amount >= 0):
		r.fail("%s is %q: write a decimal number that is not negative, such as 0.5 or 2", key, text)
	case amount > 0.5 && amount < 1:
		r.fail("%s is %s, but Spark takes nothing between 0.5 and 1: write 0.5 for two tasks on a device, or 1 for one", key, text)
	}
	return amount
}

// Slots returns how many tasks of p fit in an executor, by Spark's rule. If the
// executor's cores are not set, CPUs limit nothing.
func (p Profile) Slots(executor Size, coresSet bool) (Slots, error) {
	slots := Slots{Count: 1}
	if coresSet {
		if p.CPUs > executor.Cores {
			return Slots{}, fmt.Errorf("%s is %d, but %s is only %d, so no task could run", taskCPUsKey, p.CPUs, Executor.key("cores"), executor.Cores)
		}
		slots = Slots{executor.Cores / p.CPUs, resource.CPUs}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Devices)) {
		count, err := p.deviceSlots(name, executor)
		if err != nil {
			return Slots{}, err
		}
		// If several resources tie, CPUs are named first, and then GPUs.
		if slots.Limiting == "" || count < slots.Count || count == slots.Count && name == resource.GPU && slots.Limiting.IsDevice() {
			slots = Slots{count, name}
		}
	}
	return slots, nil
}

func (p Profile) deviceSlots(name resource.Name, executor Size) (int, error) {
	offered := Request{Component: Executor, Spelling: string(name)}
	if i := slices.IndexFunc(executor.Devices, func(r Request) bool { return r.Name == name }); i >= 0 {
		offered = executor.Devices[i]
	}
	amount := p.Devices[name]
	asked := Request{Component: Task, Spelling: offered.Spelling}.key(amountField) + " is " + formatDouble(amount)
	switch {
	case !(amount > 0) || amount > 1 && amount != math.Trunc(amount):
		return 0, fmt.Errorf("%s: a task takes a fraction of one device, or a whole number of them", asked)
	case offered.Amount == 0:
		return 0, fmt.Errorf("%s, but an executor has none: set %s to %s or more", asked, offered.key(amountField), formatDouble(math.Ceil(amount)))
	case amount > float64(offered.Amount):
		return 0, fmt.Errorf("%s, but %s is only %d, so no task could run", asked, offered.key(amountField), offered.Amount)
	case amount >= 1:
		return offered.Amount / int(amount), nil
	default:
		return offered.Amount * int(min(1/amount, math.MaxInt32)), nil
	}
}

// idle returns what is left unused in an executor that runs so many tasks of p, rounded to a
// thousandth.
func (p Profile) idle(executor Size, tasks int) resource.Vector {
	idle := resource.Vector{}
	idle.Add(resource.CPUs, resource.Whole(executor.Cores-tasks*p.CPUs))
	for _, device := range executor.Devices {
		left := float64(device.Amount) - float64(tasks)*p.Devices[device.Name]
		idle.Add(device.Name, resource.Amount(math.Round(left*1000))*(resource.One/1000))
	}
	return idle
}

func formatDouble(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }
