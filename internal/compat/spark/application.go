package spark

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

const (
	nameKey       = "spark.app.name"
	masterKey     = "spark.master"
	remoteKey     = "spark.remote"
	deployModeKey = "spark.submit.deployMode"
	superviseKey  = "spark.driver.supervise"
	instancesKey  = "spark.executor.instances"
	maxCoresKey   = "spark.cores.max"
	queueKey      = "spark.yarn.queue"
	priorityKey   = "spark.yarn.priority"
	partitionKey  = "spark.yarn.executor.nodeLabelExpression"
	waitKey       = "spark.yarn.submit.waitAppCompletion"

	defaultExecutors = 2 // as on YARN
)

// Application is a submission that has been checked, in allot's terms.
type Application struct {
	Name      string // these three are empty if not set
	Queue     string
	Partition string
	Priority  *int32
	Detach    bool // the submitter does not wait for the end

	Driver    Size
	Executor  Size
	Executors int
	Slots     Slots
	Idle      resource.Vector // in each executor, when all its slots are taken

	Notices  []string // of what was replaced
	Warnings []string

	submission Submission // with the settings that Spark is to get
}

// Application checks s, and works out what it takes.
func (s Submission) Application() (*Application, error) {
	s.Conf = s.Conf.withCurrentKeys()
	a := &Application{submission: s}
	for _, step := range []func(Conf) error{a.readJob, a.readSizes, a.readSlots, a.readExecutors} {
		if err := step(s.Conf); err != nil {
			return nil, err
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

// readJob takes out of conf what concerns the job rather than Spark.
func (a *Application) readJob(conf Conf) error {
	a.Name, a.Queue, a.Partition = conf[nameKey], conf[queueKey], conf[partitionKey]
	if text, ok := conf[priorityKey]; ok {
		priority, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return fmt.Errorf("%s is %q: write a whole number", priorityKey, text)
		}
		a.Priority = new(int32(priority))
	}
	wait, err := conf.Bool(waitKey, true)
	if err != nil {
		return err
	}
	if _, err := conf.Bool(RenumberKey, false); err != nil {
		return err
	}
	a.Detach = !wait && conf[deployModeKey] == "cluster"
	if master, ok := conf[masterKey]; ok {
		a.Notices = append(a.Notices, fmt.Sprintf("--master %s (%s) is replaced: the job has a Spark master of its own", master, masterKey))
	}
	if mode, ok := conf[deployModeKey]; ok {
		a.Notices = append(a.Notices, fmt.Sprintf("--deploy-mode %s (%s) is replaced: the driver runs on a node, and its output comes here", mode, deployModeKey))
	}
	for _, key := range []string{queueKey, partitionKey, priorityKey, waitKey, masterKey, deployModeKey} {
		delete(conf, key)
	}
	return nil
}

func (a *Application) readSizes(conf Conf) (err error) {
	for _, component := range []Component{Driver, Executor, Task} {
		warnings, err := conf.dropOlderKeys(component)
		if err != nil {
			return err
		}
		a.Warnings = append(a.Warnings, warnings...)
	}
	a.Driver, err = conf.Size(Driver)
	if err != nil {
		return err
	}
	a.Executor, err = conf.Size(Executor)
	if err != nil {
		return err
	}
	if command := a.submission.Command; len(command) > 0 && !strings.HasSuffix(command[0], ".py") {
		a.Executor.Python = 0
	}
	for component, size := range map[Component]Size{Driver: a.Driver, Executor: a.Executor} {
		conf[component.key("memory")] = formatSize(size.Heap) // or a node's spark-env.sh might set another
		conf.setAmounts(component, size.Devices, func(r Request) float64 { return float64(r.Amount) })
	}
	return nil
}

func (a *Application) readSlots(conf Conf) error {
	profile, err := conf.DefaultProfile()
	if err != nil {
		return err
	}
	coresKey := Executor.key("cores")
	a.Slots, err = profile.Slots(a.Executor, conf.has(coresKey))
	if err != nil {
		return err
	}
	if !conf.has(coresKey) {
		if most := resource.MaxNodeCPUs.Wholes(); a.Slots.Count > most/profile.CPUs {
			return fmt.Errorf("an executor's %d tasks need more than the %d CPUs that a node can have: set %s", a.Slots.Count, most, coresKey)
		}
		a.Executor.Cores = a.Slots.Count * profile.CPUs
		conf[coresKey] = strconv.Itoa(a.Executor.Cores)
	}
	a.Idle = profile.idle(a.Executor, a.Slots.Count)
	conf.setAmounts(Task, a.Executor.Devices, func(r Request) float64 { return profile.Devices[r.Name] })
	return nil
}

// setAmounts gives component exactly these devices, in the keys that Spark reads today.
func (c Conf) setAmounts(component Component, devices []Request, amount func(Request) float64) {
	named, _ := c.named(component) // they have been read
	for _, request := range named {
		for _, field := range []string{amountField, countField, addressesField} {
			delete(c, request.key(field))
		}
	}
	for _, request := range devices {
		request.Component = component
		if amount(request) > 0 {
			c[request.key(amountField)] = formatDouble(amount(request))
		}
	}
}

func (a *Application) readExecutors(conf Conf) error {
	wanted, key, err := conf.wantedExecutors()
	if err != nil {
		return err
	}
	maxCores, err := conf.positive(maxCoresKey)
	if err != nil {
		return err
	}
	a.Executors = cmp.Or(wanted, defaultExecutors)
	switch fit := maxCores / a.Executor.Cores; {
	case maxCores == 0:
	case fit == 0:
		return fmt.Errorf("%s is %d, but one executor has %d cores, so none could start", maxCoresKey, maxCores, a.Executor.Cores)
	case wanted == 0:
		a.Executors, key = fit, maxCoresKey
	case fit < wanted:
		a.Executors, key = fit, maxCoresKey
		a.Warnings = append(a.Warnings, fmt.Sprintf("%s is %d, which allows only %d of the %d executors", maxCoresKey, maxCores, fit, wanted))
	}
	if a.Executors >= job.MaxGangMembers {
		return fmt.Errorf("%s makes %d executors, but a gang's limit is %d members, with the driver", key, a.Executors, job.MaxGangMembers)
	}
	conf[instancesKey], conf[maxCoresKey] = strconv.Itoa(a.Executors), strconv.Itoa(a.Executors*a.Executor.Cores)
	return nil
}

// wantedExecutors returns the number with which Spark would start, if one is
// set, and the key that sets it.
func (c Conf) wantedExecutors() (wanted int, key string, err error) {
	dynamic, err := c.Bool("spark.dynamicAllocation.enabled", false)
	if err != nil {
		return 0, "", err
	}
	keys := []string{instancesKey}
	if dynamic {
		keys = append(keys, "spark.dynamicAllocation.initialExecutors", "spark.dynamicAllocation.minExecutors")
	}
	for _, candidate := range keys {
		if dynamic && c[candidate] == "0" {
			continue
		}
		n, err := c.positive(candidate)
		if err != nil {
			return 0, "", err
		}
		if n > wanted {
			wanted, key = n, candidate
		}
	}
	return wanted, key, nil
}
