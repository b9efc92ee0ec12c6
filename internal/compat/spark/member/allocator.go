package member

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/job"
)

// allocator decides how the gang follows Spark's dynamic allocation. It does no I/O.
//
// Each profile that wants or has executors holds one role, and its executors run only on that role's
// members. A later profile of the same size takes over a role that is free, since applications make a
// new profile for each training, and ranks are limited.
type allocator struct {
	plan  spark.Plan
	roles []*role // those of executors, by rank; the first is the one that was submitted
	begun bool    // Spark has asked for executors
}

// role is a role of executors.
type role struct {
	job.Role

	like  job.Role  // the role that a profile of its size would get
	first int       // its lowest rank
	reach int       // how many of its ranks have been in use; allot fills the lowest first
	holds profileID // zero if it is free
	added bool      // the server has it
	told  size      // what the server was last told, or unknown
}

// size is how many members a role wants, and how many it has with nothing to do.
type size struct{ tasks, spare int }

var unknown = size{tasks: -1}

// resizing is a change to be asked of the server.
type resizing struct {
	role    *role
	size    size
	release []int
}

// newAllocator takes the gang's roles. If the gang has run before, they include those that were added then.
func newAllocator(plan spark.Plan, roles []job.Role) (*allocator, error) {
	submitted, err := plan.ExecutorSize()
	if err != nil {
		return nil, err
	}
	a, rank := &allocator{plan: plan}, 0
	for _, r := range roles {
		if r.Elastic() {
			a.roles = append(a.roles, &role{Role: r, like: r, first: rank, added: true, told: unknown})
		}
		rank += r.Tasks
	}
	if len(a.roles) == 0 {
		return nil, errors.New("its job has no elastic role")
	}
	a.roles[0].like = spark.ProfileRole("", submitted, 0)
	return a, nil
}

// refusal says why a profile can have no executors.
type refusal struct {
	profile profileID
	cause   error
}

func (r *refusal) Error() string {
	return fmt.Sprintf("ResourceProfile %d cannot have executors: %v", r.profile.ID, r.cause)
}

// decide returns the orders for the master, and the changes to the gang.
func (a *allocator) decide(now report) (orders []string, changes []resizing, _ *refusal) {
	active := slices.DeleteFunc(slices.Clone(now.Profiles), func(p profile) bool { return p.Target == 0 && p.Executors == 0 })
	a.begun = a.begun || len(active) > 0
	if refused := a.assignRoles(active); refused != nil {
		return nil, nil, refused
	}
	lacking := a.lacking(active)
	if !a.begun { // the driver is starting, and will ask for these
		lacking[a.roles[0]] = a.roles[0].Initial()
	}
	for _, r := range a.roles {
		busy, idle := r.workers(now.Workers)
		wanted := min(max(len(busy)+lacking[r], r.Least()), r.Tasks)
		for _, w := range idle[:min(len(idle), lacking[r])] {
			if a.begun {
				orders, busy[w.Rank], idle = append(orders, launchOrder(r.holds, w)), true, idle[1:]
			}
		}
		r.reach = max(r.reach, wanted)
		if next := (size{wanted, max(0, len(busy)+len(idle)-wanted)}); next != r.told {
			changes = append(changes, resizing{r, next, r.ranksExcept(busy)})
		}
	}
	return orders, changes, nil
}

// assignRoles gives a role to each of the active profiles, and frees all other roles.
func (a *allocator) assignRoles(active []profile) *refusal {
	for _, r := range a.roles {
		if !slices.ContainsFunc(active, func(p profile) bool { return p.profileID == r.holds }) {
			r.holds = profileID{}
		}
	}
	for _, p := range active {
		if a.roleOf(p.profileID) != nil {
			continue
		}
		r, err := a.freeRoleFor(p)
		if err != nil {
			return &refusal{p.profileID, err}
		}
		r.holds = p.profileID
	}
	return nil
}

func (a *allocator) roleOf(id profileID) *role {
	if i := slices.IndexFunc(a.roles, func(r *role) bool { return r.holds == id }); i >= 0 {
		return a.roles[i]
	}
	return nil
}

// freeRoleFor returns a free role of p's size, which it makes if there is none.
func (a *allocator) freeRoleFor(p profile) (*role, error) {
	executor, err := a.plan.ProfileSize(p.Amounts)
	if err != nil {
		return nil, err
	}
	last := a.roles[len(a.roles)-1]
	first := last.first + last.Tasks
	tasks := min(a.roles[0].Tasks, (job.MaxGangMembers-first+1)/2) // half are left for the next
	made := spark.ProfileRole(fmt.Sprintf("%s-%d", spark.ExecutorRole, len(a.roles)+1), executor, tasks)
	for _, r := range a.roles {
		if r.holds == (profileID{}) && r.like.Resources.String() == made.Resources.String() && slices.Equal(r.like.Command, made.Command) {
			return r, nil
		}
	}
	if tasks == 0 {
		return nil, fmt.Errorf("the other profiles have taken all of a gang's %d ranks: lower spark.dynamicAllocation.maxExecutors", job.MaxGangMembers)
	}
	a.roles = append(a.roles, &role{Role: made, like: made, first: first, told: unknown})
	return a.roles[len(a.roles)-1], nil
}

// lacking returns how many more executors each role's profile is to get, within spark.cores.max.
func (a *allocator) lacking(active []profile) map[*role]int {
	lacking, spent := map[*role]int{}, map[string]int{}
	for _, p := range active {
		if p.Target == math.MaxInt32 { // the application's code has turned dynamic allocation off
			p.Target = max(a.roles[0].Initial(), spark.DefaultExecutors)
		}
		cores := max(1, int(p.Amounts["cores"]))
		more := max(0, min(p.Target-p.Executors, (p.CoresLeft-spent[p.App])/cores))
		lacking[a.roleOf(p.profileID)] = more
		spent[p.App] += more * cores
	}
	return lacking
}

// forgetUnadded drops the roles that the server does not have.
func (a *allocator) forgetUnadded() {
	a.roles = slices.DeleteFunc(a.roles, func(r *role) bool { return !r.added })
}

// workers returns the ranks of r's members that have an executor, and the workers of the others by rank.
func (r *role) workers(all []worker) (busy map[int]bool, idle []worker) {
	busy = map[int]bool{}
	for _, w := range all {
		if w.Rank < r.first || w.Rank >= r.first+r.Tasks {
			continue
		}
		r.reach = max(r.reach, w.Rank-r.first+1)
		if w.Busy {
			busy[w.Rank] = true
		} else {
			idle = append(idle, w)
		}
	}
	slices.SortFunc(idle, func(a, b worker) int { return a.Rank - b.Rank })
	return busy, idle
}

// ranksExcept returns the ranks that r can give up. They include members that are still starting, which
// the master does not know yet.
func (r *role) ranksExcept(busy map[int]bool) (ranks []int) {
	for rank := r.first; rank < r.first+r.reach; rank++ {
		if !busy[rank] {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
