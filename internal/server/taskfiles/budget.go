package taskfiles

import (
	"context"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// pathBytes is what each path counts for beyond its content.
const pathBytes = 512

// share returns the most that one user may hold: three quarters of what the others leave of the budget,
// so that nobody can shut the others out.
func share(budget, others int64) int64 { return max(budget-others, 0) / 4 * 3 }

// charge counts more bytes for a user, or refuses them. replaced is what will be freed once they are
// stored. The caller holds the lock.
func (l *Library) charge(ctx context.Context, user string, bytes, replaced int64) error {
	err := l.findRoom(ctx, user, bytes, replaced)
	if err == nil {
		l.held[user] += bytes
	}
	return err
}

// findRoom is checkRoom, but measures the holdings first if that could change its answer.
func (l *Library) findRoom(ctx context.Context, user string, bytes, replaced int64) error {
	err := l.checkRoom(user, bytes, replaced)
	if l.held == nil || err != nil && l.inexact {
		l.held, err = rpc.View(ctx, l.store, func(r store.Reader) (map[string]int64, error) { return r.FileHoldings(pathBytes) })
		if err != nil {
			l.held = nil
			return err
		}
		l.inexact, err = false, l.checkRoom(user, bytes, replaced)
	}
	return err
}

func (l *Library) checkRoom(user string, bytes, replaced int64) error {
	var others int64
	for name, held := range l.held {
		if name != user {
			others += held
		}
	}
	budget := l.budget()
	if most := share(budget, others); l.held[user]-replaced+bytes > most {
		return rpc.Errorf(connect.CodeFailedPrecondition,
			"there is no room for %s more within the server's file_budget of %s, of which %s has %s and may have %s; `allot rm` frees the files of ended jobs",
			workdir.FormatSize(bytes), workdir.FormatSize(budget), user, workdir.FormatSize(l.held[user]), workdir.FormatSize(most))
	}
	return nil
}

// checkTotal refuses a set that is larger than the whole budget, before its worker reads it.
func (l *Library) checkTotal(bytes int64) error {
	if budget := l.budget(); bytes > budget {
		return rpc.Errorf(connect.CodeFailedPrecondition, "%s are more than the server's file_budget of %s", workdir.FormatSize(bytes), workdir.FormatSize(budget))
	}
	return nil
}
