package worker

import (
	"cmp"
	"context"

	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/worker/supervise"
)

// usualImageBudget is the most bytes of images that a node keeps, unless told otherwise. On a small disk
// it keeps less.
const usualImageBudget = 200 << 30

// prepareImages returns the cache of images with its budget, or the zero value if this node cannot run
// them. Supervisors do all the rest: they pull, and so a pull outlasts the worker.
func prepareImages(ctx context.Context, cfg Config) image.Cache {
	cache := cfg.Images
	if cache.Path == "" {
		return image.Cache{}
	}
	cache.Budget = cmp.Or(cache.Budget, tasklog.DefaultBudget(cache.Path, usualImageBudget))
	if cfg.Ephemeral {
		return cache // it serves one job, which would wait for the trial, and itself meets any trouble
	}
	if err := supervise.TryImages(ctx, cache.Path); err != nil {
		cfg.Log.Info("the node takes no job with an image; `allot doctor` gives the step", "reason", err)
		return image.Cache{}
	}
	go cache.Trim(0) // the budget may be lower than it was, and a crash may have left folders
	return cache
}
