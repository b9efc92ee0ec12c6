package forecast

import (
	"cmp"
	"hash/fnv"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sim/play"
)

// kin is a group of runs that resemble a task in some way. The fields that do not count are zero.
type kin struct {
	degree            int
	job               job.ID
	user, name, stage string
	size              int
}

// enough is, for each degree of kin, how many runs make that group as likely to be drawn from as not.
var enough = [...]float64{0.5, 1, 4, 4, 10, 10}

// kinOf returns the groups of a stage's tasks, the closest first.
func kinOf(id job.ID, user, name string, stage *job.Stage) [len(enough)]kin {
	size := sizeOf(stage)
	return [...]kin{
		{degree: 0, job: id, stage: stage.Name},
		{degree: 1, user: user, name: name, stage: stage.Name, size: size},
		{degree: 2, user: user, size: size},
		{degree: 3, user: user},
		{degree: 4, size: size},
		{degree: 5},
	}
}

// sizeOf classes a task, or a whole gang, by its GPUs: none, up to 1, 2 or 3, 4 to 7, and so on.
func sizeOf(stage *job.Stage) int {
	var gpus float64
	for _, role := range stage.AllRoles() {
		if !stage.Gang {
			role.Tasks = 1
		}
		gpus += role.Resources.Device(resource.GPU).Float() * float64(role.Tasks)
	}
	return bits.Len(uint(math.Ceil(gpus)))
}

// sample is the length of a run or, if it still runs, its length so far.
type sample struct {
	length  time.Duration
	running bool
}

// runTimes has the samples of each group, the shortest first.
type runTimes map[kin][]sample

// runsForOthers is how many runs of a stage count for other jobs, so that one array does not outweigh the rest.
const runsForOthers = 8

func learn(past []*Past, now time.Time) runTimes {
	times := runTimes{}
	for _, p := range past {
		var counted [maxStages]int
		for _, r := range p.runs {
			s := sample{cmp.Or(r.ended, now).Sub(r.started), r.ended.IsZero()}
			s.length = min(max(s.length, 1), job.MaxDuration)
			counted[r.stage]++
			for _, k := range kinOf(p.id, p.owner.Name, p.outline.Name, &p.outline.Stages[r.stage]) {
				if k.degree == 0 || counted[r.stage] <= runsForOthers {
					times[k] = append(times[k], s)
				}
			}
		}
	}
	for _, samples := range times {
		slices.SortStableFunc(samples, func(a, b sample) int { return cmp.Compare(a.length, b.length) })
	}
	return times
}

// task is what is known of a task whose run time is to be drawn.
type task struct {
	kin        [len(enough)]kin
	seed       uint64
	ran, limit time.Duration // the limit is zero for none
}

// together is the part of a user's tasks whose run times are short or long together in one play. What
// people run changes, so tasks that are drawn one by one would give too narrow a range.
const together = 0.5

// reachLimit is the part of all tasks that run to their time limit, as in Argonne's ThetaGPU trace.
const reachLimit = 0.25

// draw returns how long t runs in all, in one play. It is play.Never if nothing tells.
func (times runTimes) draw(t task, number int) time.Duration {
	dice := rand.New(rand.NewPCG(t.seed, uint64(number)))
	rank, follows := rankIn(number, t.seed), dice.Float64() < together
	for {
		longer, degree := times.choose(t, dice)
		switch {
		case len(longer) == 0 && t.limit == 0:
			return play.Never
		case len(longer) == 0:
			return min(t.limit, t.ran+time.Duration(float64(t.limit-t.ran)*min(1, rank/(1-reachLimit))))
		case follows && degree > 0:
			rank, follows = rankIn(number, hash(t.kin[2].user)), false
		}
		s := longer[min(int(rank*float64(len(longer))), len(longer)-1)]
		if s.running { // t lasts at least as long, so draw again from there, as Kaplan and Meier would
			t.ran, rank = s.length, dice.Float64()
			if t.limit > 0 && t.ran >= t.limit {
				return t.limit
			}
			continue
		}
		doubt := min(1, enough[degree]/float64(len(longer))) // a few runs do not show all the spread
		length := t.ran + time.Duration(float64(s.length-t.ran)*math.Exp(doubt*(rank-0.5)))
		return min(length, cmp.Or(t.limit, job.MaxDuration))
	}
}

// choose returns the runs of one of t's groups that are longer than t has run. A close group is preferred, as
// far as it has enough of them. It may return none, so that the limit decides.
func (times runTimes) choose(t task, dice *rand.Rand) (fallback []sample, fallbackDegree int) {
	passedOver := 0
	for degree, k := range t.kin {
		all := times[k]
		longer := all[sort.Search(len(all), func(i int) bool { return all[i].length > t.ran }):]
		n := float64(len(longer))
		if len(longer) > passedOver && (t.limit > 0 || n >= enough[degree]) && dice.Float64() < n/(n+enough[degree]) {
			return longer, degree
		}
		passedOver = max(passedOver, len(longer))
		if fallback == nil && t.limit == 0 && n >= enough[degree] {
			fallback, fallbackDegree = longer, degree
		}
	}
	return fallback, fallbackDegree
}

// rankIn returns a number from 0 to 1. For one seed, the plays get numbers that are spread evenly.
func rankIn(number int, seed uint64) float64 {
	dice := rand.New(rand.NewPCG(seed, plays))
	return (float64(dice.Perm(plays)[number]) + dice.Float64()) / plays
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // it cannot fail
	return h.Sum64()
}
