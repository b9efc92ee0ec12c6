package workdir

import (
	"context"
	"sync"
)

// locks has one lock for each key. The zero value is ready.
type locks struct{ held sync.Map }

func (l *locks) lock(ctx context.Context, key Key) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := l.held.LoadOrStore(key, mine)
		if !taken {
			return func() { l.held.Delete(key); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
