package worker

import (
	"time"

	"github.com/allot/allot/internal/files/tasklog"
)

const (
	// spoolBudget is the most bytes of output that a worker keeps. On a small disk it keeps less.
	spoolBudget = 20 << 30
	// trimEvery is how often the spool is measured while attempts print.
	trimEvery = time.Second
)

// trimSpoolSoon keeps the spool within its budget. It is called with the lock held, as attempts print.
func (n *node) trimSpoolSoon() {
	if n.trimDue {
		return
	}
	n.trimDue = true
	time.AfterFunc(trimEvery, func() {
		n.mu.Lock()
		logs := n.reconciler.Spooled()
		n.mu.Unlock()
		spool := n.folder.Spool()
		if err := spool.TrimSpool(tasklog.DefaultBudget(spool.Path, spoolBudget), logs); err != nil {
			n.log.Error("cannot keep the spool within its budget", "error", err)
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		n.trimDue = false
	})
}
