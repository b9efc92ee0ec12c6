package server

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// impatientWriter breaks off a response whose client takes nothing for a while.
// A stream with nothing to say has no deadline.
type impatientWriter struct {
	http.ResponseWriter

	control *http.ResponseController
	stall   time.Duration

	mu     sync.Mutex
	hasty  bool // the deadline is final
	closed bool // the handler has returned, and control must not be used
}

func (w *impatientWriter) Write(data []byte) (int, error) {
	w.setDeadline(time.Now().Add(w.stall), false)
	return w.ResponseWriter.Write(data)
}

func (w *impatientWriter) Flush() {
	w.setDeadline(time.Now().Add(w.stall), false)
	if w.control.Flush() == nil {
		w.setDeadline(time.Time{}, false)
	}
}

func (w *impatientWriter) setDeadline(deadline time.Time, final bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.hasty && !w.closed {
		w.hasty = final
		_ = w.control.SetWriteDeadline(deadline)
	}
}

// hurryAfter leaves the response, once ctx has ended, only the time
// for last words. The handler must call stop before it returns.
func (w *impatientWriter) hurryAfter(ctx context.Context) (stop func()) {
	unwatch := context.AfterFunc(ctx, func() { w.setDeadline(time.Now().Add(drainTime), true) })
	return func() {
		unwatch()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.closed = true
	}
}
