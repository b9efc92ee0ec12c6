package spark

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
)

const (
	instancesKey  = "spark.executor.instances"
	maxCoresKey   = "spark.cores.max"
	registeredKey = "spark.scheduler.minRegisteredResourcesRatio"

	dynamicPrefix = "spark.dynamicAllocation."
	dynamicKey    = dynamicPrefix + "enabled"
	minKey        = dynamicPrefix + "minExecutors"
	initialKey    = dynamicPrefix + "initialExecutors"
	maxKey        = dynamicPrefix + "maxExecutors"
	trackingKey   = dynamicPrefix + "shuffleTracking.enabled"
)

const (
	// DefaultExecutors is the number of executors that an application gets unless it says, as on YARN.
	DefaultExecutors = 2
	// Spark has no default for maxExecutors, but a role needs a rank for each member that it may have.
	defaultMaxExecutors = 1000
	// maxDynamicExecutors leaves half of a gang's ranks to resource profiles.
	maxDynamicExecutors = (job.MaxGangMembers - 1) / 2
)

// Executors says how many executors of the default size an application has.
type Executors struct {
	Least   int // the driver starts only together with so many
	Initial int
	Most    int
	Dynamic bool // Spark changes the number as it runs
	Rigid   bool // all of them start, and are evicted, with the driver
}

func (a *Application) readExecutors(r *reader) {
	fit := math.MaxInt
	if maxCores := r.positive(maxCoresKey); maxCores > 0 {
		fit = maxCores / a.Executor.Cores
		if fit == 0 {
			r.fail("%s is %d, but one executor has %d cores, so none could start", maxCoresKey, maxCores, a.Executor.Cores)
		}
	}
	if r.boolean(dynamicKey, false) {
		a.readDynamicExecutors(r, fit)
	} else {
		a.readFixedExecutors(r, fit)
	}
}

// withinCores returns as many of the wanted executors as fit in spark.cores.max, and warns if that is
// not all.
func (a *Application) withinCores(r *reader, wanted, fit int) int {
	if fit < wanted {
		a.Warnings = append(a.Warnings, fmt.Sprintf("%s is %s, which allows only %d of the %d executors", maxCoresKey, r.Conf[maxCoresKey], fit, wanted))
	}
	return min(wanted, fit)
}

func (a *Application) readFixedExecutors(r *reader, fit int) {
	count, key := a.withinCores(r, r.positive(instancesKey), fit), instancesKey
	if r.has(maxCoresKey) && (count == 0 || count == fit) {
		count, key = fit, maxCoresKey
	}
	count = cmp.Or(count, DefaultExecutors)
	if count >= job.MaxGangMembers {
		r.fail("%s makes %d executors, but a gang's limit is %d members, with the driver", key, count, job.MaxGangMembers)
	}
	// The driver needs one executor to begin with, or drivers alone could fill the cluster.
	ratio := r.ratio(registeredKey)
	a.Executors = Executors{Least: max(1, int(math.Ceil(ratio*float64(count)))), Initial: count, Most: count}
	if ratio == 1 || a.ShareFence { // a fence is drawn around the members that start together
		a.Executors.Least, a.Executors.Rigid = count, true
	}
	r.Conf[instancesKey], r.Conf[maxCoresKey] = strconv.Itoa(count), strconv.Itoa(count*a.Executor.Cores)
	if !r.has(registeredKey) {
		r.Conf[registeredKey] = "1" // most often all have their resources already, and the first stage should use them
	}
}

func (a *Application) readDynamicExecutors(r *reader, fit int) {
	const advice = ": write a whole number, 0 or more"
	initial, most := 0, r.positive(maxKey)
	for _, key := range []string{minKey, initialKey, instancesKey} {
		switch n := r.integer(key, 0, advice); {
		case most > 0 && n > most:
			r.fail("%s is %d, but %s is only %d", key, n, maxKey, most)
		case n > maxDynamicExecutors:
			r.fail("%s is %d, but dynamic allocation has a limit of %d executors", key, n, maxDynamicExecutors)
		default:
			initial = max(initial, n)
		}
	}
	a.Executors = Executors{
		Least:   min(1, r.integer(minKey, 0, advice)),
		Initial: a.withinCores(r, initial, fit),
		Most:    min(cmp.Or(most, max(initial, defaultMaxExecutors)), maxDynamicExecutors, fit),
		Dynamic: true,
	}
	if a.ShareFence {
		r.fail("%s cannot go with %s: a fence cannot take in the executors that start later", ShareFenceKey, dynamicKey)
	}
	r.checkShuffleSurvives()
	r.checkPace()
}

// checkShuffleSurvives turns shuffle tracking on, unless the settings keep a released executor's shuffle
// output in another way. Spark accepts no dynamic allocation without one of these.
func (r *reader) checkShuffleSurvives() {
	migrates := r.boolean("spark.decommission.enabled", false) && r.boolean("spark.storage.decommission.shuffleBlocks.enabled", false)
	switch {
	case r.boolean(trackingKey, true):
		r.Conf[trackingKey] = "true"
	case !migrates && !r.has("spark.shuffle.sort.io.plugin.class"):
		r.fail("%s is false, but dynamic allocation needs it, since there is no external shuffle service: remove it", trackingKey)
	}
}

var (
	timePattern     = lazy.Regexp(`^(?i)\d+(us|ms|s|m|min|h|d)?$`)
	zeroTimePattern = lazy.Regexp(`^(?i)(0+[a-z]*|\d{1,3}ms|\d{1,6}us)$`) // Spark rounds down to seconds
)

// checkPace refuses now the settings that Spark would refuse after the application's wait in its queue.
func (r *reader) checkPace() {
	for _, name := range []string{"schedulerBacklogTimeout", "sustainedSchedulerBacklogTimeout"} {
		if text, ok := r.Conf[dynamicPrefix+name]; ok && zeroTimePattern().MatchString(text) {
			r.fail("%s is %q, but Spark needs at least 1s", dynamicPrefix+name, text)
		}
	}
	for _, name := range []string{
		"schedulerBacklogTimeout", "sustainedSchedulerBacklogTimeout", "executorIdleTimeout", "cachedExecutorIdleTimeout", "shuffleTracking.timeout",
	} {
		if text, ok := r.Conf[dynamicPrefix+name]; ok && !timePattern().MatchString(text) && !variablePattern().MatchString(text) {
			r.fail("%s is %q: write a whole number and s, min or h, as in 60s", dynamicPrefix+name, text)
		}
	}
	if key := dynamicPrefix + "executorAllocationRatio"; r.has(key) && r.ratio(key) == 0 {
		r.fail("%s is 0, so no executor would be asked for", key)
	}
}

// ratio returns the number from 0 to 1 that key holds, or zero if it is not set.
func (r *reader) ratio(key string) float64 {
	text, set := r.Conf[key]
	value, ok := parseDouble(text)
	if set && (!ok || !(value >= 0 && value <= 1)) {
		r.fail("%s is %q: write a number from 0 to 1, such as 0.5", key, text)
		return 0
	}
	return value
}
