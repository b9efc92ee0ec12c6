package pace

import (
	"context"
	"sync"
)

// Locks has one lock for each key. The zero value is ready.
type Locks[K comparable] struct{ held sync.Map }

// Lock waits for a key's lock, or until ctx ends.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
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
