// Package taskfiles is the server's side of the files that tasks keep.
//
// Each attempt that has files to keep has a set of them in the store. Its worker offers the set, uploads
// the contents and settles it (receive, uploads), which makes it the task's files in place of the set before. Later
// attempts, later stages and clients read it (read, plan). Contents are blobs, one for each user and digest,
// within a budget (budget) that is kept by refusing new ones. A content goes only once no set has it
// (remove). Nothing here runs on the server's loop.
package taskfiles

import (
	"log/slog"
	"sync"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/server/store"
)

// Library holds tasks' files for one term. It is safe for concurrent use, and its errors carry the API's codes.
type Library struct {
	store    *store.Store
	contents *workdir.Store
	budget   func() int64
	log      *slog.Logger

	plans   plans
	uploads uploads

	stale   pace.Signal // raised when a set may have become stale
	purging sync.Mutex  // lets one caller at a time delete stale sets

	mu      sync.Mutex       // held to change sets, and guards the fields below
	held    map[string]int64 // by user, at least what their files take; nil until it is first needed
	inexact bool             // files have been deleted since held was measured
}

// New returns a library whose contents may take the bytes that budget returns.
func New(st *store.Store, contents *workdir.Store, budget func() int64, log *slog.Logger) *Library {
	return &Library{store: st, contents: contents, budget: budget, log: log, stale: pace.NewSignal()}
}
