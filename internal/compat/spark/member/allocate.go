package member

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/job"
)

// Gang is a member's job, as the server has it.
type Gang interface {
	Roles(ctx context.Context) ([]job.Role, error)
	// Resize sets how many members a role wants, and adds the role first if add is set. If that is fewer,
	// the ranks in release go first. An error wraps ErrRefused if it is the server's answer.
	Resize(ctx context.Context, role job.Role, add bool, tasks int, release []int) error
}

// ErrRefused marks a change that the server will not make.
var ErrRefused = errors.New("allot refuses")

const (
	allocateInterval = 250 * time.Millisecond
	// resizeTimeout keeps a server that is away from holding up the executors of members that run.
	resizeTimeout = 10 * time.Second
	resizePause   = 2 * time.Second
)

// allocation carries out an allocator's decisions.
type allocation struct {
	*allocator

	master  *remote
	gang    Gang
	failed  string // the last application that was told to fail
	trouble string // the last refusal that the user was told of
}

// allocate keeps the gang at the size that Spark wants, until ctx ends or the master fails.
func allocate(ctx context.Context, plan spark.Plan, master *remote, gang Gang) error {
	roles, err := gang.Roles(ctx)
	if err != nil {
		return err
	}
	a := allocation{master: master, gang: gang}
	a.allocator, err = newAllocator(plan, roles)
	for err == nil && pace.Sleep(ctx, allocateInterval) {
		err = a.step(ctx)
	}
	return err
}

func (a *allocation) step(ctx context.Context) error {
	now, err := a.master.report()
	if err != nil {
		return err
	}
	now.Profiles = slices.DeleteFunc(now.Profiles, func(p profile) bool { return p.App == a.failed })
	orders, changes, refused := a.decide(now)
	if err := a.master.order(orders...); err != nil {
		return err
	}
	if refused == nil {
		refused = a.resize(ctx, changes)
	}
	if refused == nil {
		return nil
	}
	// Spark would wait for the profile's executors for ever.
	a.forgetUnadded()
	a.failed = refused.profile.App
	fmt.Fprintf(os.Stderr, "allot: %v\n", refused)
	return a.master.order(failOrder(a.failed, refused.Error()))
}

// resize makes the changes in order, since a role's ranks follow from those before it. What fails is
// decided anew in the next step, unless it is a new role that the server refuses.
func (a *allocation) resize(ctx context.Context, changes []resizing) *refusal {
	for _, change := range changes {
		r := change.role
		limited, cancel := context.WithTimeout(ctx, resizeTimeout)
		err := a.gang.Resize(limited, r.Role, !r.added, change.size.tasks, change.release)
		cancel()
		switch refused := errors.Is(err, ErrRefused); {
		case err == nil:
			r.added, r.told = true, change.size
			continue
		case refused && !r.added:
			return &refusal{r.holds, err}
		case refused && err.Error() != a.trouble && ctx.Err() == nil:
			a.trouble = err.Error()
			fmt.Fprintf(os.Stderr, "allot: the number of executors stays as it is: %v\n", err)
		}
		r.told = unknown // the change may have been made
		pace.Sleep(ctx, resizePause)
		break
	}
	return nil
}
