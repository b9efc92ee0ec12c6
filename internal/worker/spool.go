package worker

import (
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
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

func (n *node) readSpool(id job.AttemptID, offset int64) (tasklog.Chunk, bool) {
	tail := n.tails[id]
	if tail == nil || tail.Offset() != offset {
		n.closeTail(id)
		tail = n.folder.Spool().Reader(id, offset)
		n.tails[id] = tail
	}
	chunk, err := tail.Next()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM) {
		// Closing the readers frees a descriptor for the next try.
		for id := range n.tails {
			n.closeTail(id)
		}
		n.reread.Reset(rereadPause)
		return tasklog.Chunk{}, true
	}
	if err != nil && !errors.Is(err, io.EOF) {
		n.log.Error("cannot read an attempt's output", "attempt", id, "error", err)
	}
	return chunk, err == nil
}

func (n *node) closeTail(id job.AttemptID) {
	if tail := n.tails[id]; tail != nil {
		tail.Close()
		delete(n.tails, id)
	}
}

func (n *node) removeSpool(id job.AttemptID) {
	n.closeTail(id)
	if err := n.folder.Spool().Remove(id); err != nil {
		n.log.Error("cannot remove an attempt's spool", "attempt", id, "error", err)
	}
}
