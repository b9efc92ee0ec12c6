package spark

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/allot/allot/internal/model/resource"
)

const (
	nameKey       = "spark.app.name"
	masterKey     = "spark.master"
	remoteKey     = "spark.remote"
	deployModeKey = "spark.submit.deployMode"
	superviseKey  = "spark.driver.supervise"
	queueKey      = "spark.yarn.queue"
	priorityKey   = "spark.yarn.priority"
	partitionKey  = "spark.yarn.executor.nodeLabelExpression"
	waitKey       = "spark.yarn.submit.waitAppCompletion"
)

// Application is a submission that has been checked, in allot's terms.
type Application struct {
	Name      string // Name, Queue and Partition are empty if not set
	Queue     string
	Partition string
	Priority  *int32
	Detach    bool // the submitter does not wait for the end
	// ShareFence is unset if each member is to have a fence of its own, as on YARN. Only then do all the
	// ways in which programs use an address name the same card.
	ShareFence bool

	Driver    Size
	Executor  Size
	Executors Executors
	Slots     Slots
	Idle      resource.Vector // what each executor leaves unused when all its slots are taken

	Notices  []string // one for each setting that allot has replaced
	Warnings []string

	submission Submission // its Conf holds the settings that Spark is to get
}

// Application checks s, and works out the resources that it needs.
func (s Submission) Application() (*Application, error) {
	s.Conf = s.Conf.withCurrentKeys()
	a := &Application{submission: s}
	r := &reader{Conf: s.Conf}
	for _, step := range []func(*reader){a.readJob, a.readSizes, a.readSlots, a.readExecutors} {
		step(r)
		if r.err != nil {
			return nil, r.err
		}
	}
	a.Warnings = append(a.Warnings, s.Conf.dropUnhonoured()...)
	for _, component := range []Component{Driver, Executor, Task} {
		a.Warnings = append(a.Warnings, s.Conf.Misspelt(component)...)
	}
	slices.Sort(a.Warnings)
	a.Warnings = slices.Compact(a.Warnings)
	return a, nil
}

// readJob reads the settings that concern allot's job and not Spark, and removes those that Spark must not see.
func (a *Application) readJob(r *reader) {
	conf := r.Conf
	a.Name, a.Queue, a.Partition = conf[nameKey], conf[queueKey], conf[partitionKey]
	if conf.has(priorityKey) {
		a.Priority = new(int32(r.integer(priorityKey, math.MinInt32, ": write a whole number")))
	}
	a.Detach = !r.boolean(waitKey, true) && conf[deployModeKey] == "cluster"
	a.ShareFence = r.boolean(ShareFenceKey, false)
	r.boolean(RenumberKey, false) // the members read it, but a mistake is better reported now
	if master, ok := conf[masterKey]; ok {
		a.Notices = append(a.Notices, fmt.Sprintf("--master %s (%s) is replaced: the job has a Spark master of its own", master, masterKey))
	}
	if mode, ok := conf[deployModeKey]; ok {
		const why = "the driver runs on a node, and its output comes here"
		a.Notices = append(a.Notices, fmt.Sprintf("--deploy-mode %s (%s) is replaced: %s", mode, deployModeKey, why))
	}
	for _, key := range []string{queueKey, partitionKey, priorityKey, waitKey, masterKey, deployModeKey} {
		delete(conf, key)
	}
}

func (a *Application) readSizes(r *reader) {
	for _, component := range []Component{Driver, Executor, Task} {
		a.Warnings = append(a.Warnings, r.dropOlderKeys(component)...)
	}
	a.Driver = r.sizeOf(Driver, minHeap)
	a.Executor = r.sizeOf(Executor, minHeap)
	if !a.submission.isPython() {
		a.Executor.Python = 0
	}
	for component, size := range map[Component]Size{Driver: a.Driver, Executor: a.Executor} {
		r.Conf[component.key("memory")] = formatSize(size.Heap) // otherwise a node's spark-env.sh might set another
		r.setAmounts(component, size.Devices, func(request Request) float64 { return float64(request.Amount) })
	}
}

func (a *Application) readSlots(r *reader) {
	profile := r.defaultProfile()
	coresKey := Executor.key("cores")
	slots, err := profile.Slots(a.Executor, r.has(coresKey))
	a.Slots, r.err = slots, cmp.Or(r.err, err)
	if !r.has(coresKey) {
		if most := resource.MaxNodeCPUs.Wholes(); slots.Count > most/profile.CPUs {
			r.fail("an executor's %d tasks need more than the %d CPUs that a node can have: set %s", slots.Count, most, coresKey)
		}
		a.Executor.Cores = slots.Count * profile.CPUs
		r.Conf[coresKey] = strconv.Itoa(a.Executor.Cores)
	}
	a.Idle = profile.idle(a.Executor, slots.Count)
	r.setAmounts(Task, a.Executor.Devices, func(request Request) float64 { return profile.Devices[request.Name] })
}

// setAmounts gives component exactly these devices, in the keys that Spark reads today.
func (r *reader) setAmounts(component Component, devices []Request, amount func(Request) float64) {
	for _, request := range r.named(component) {
		for _, field := range []string{amountField, countField, addressesField} {
			delete(r.Conf, request.key(field))
		}
	}
	for _, request := range devices {
		request.Component = component
		if amount(request) > 0 {
			r.Conf[request.key(amountField)] = formatDouble(amount(request))
		}
	}
}
