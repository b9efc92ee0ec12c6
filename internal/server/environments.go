package server

import (
	"context"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
)

// eraseEvery is how often old environments are looked for, and how long the files may keep
// an erased one while more are being erased. A scrub slows the commits that follow it.
const eraseEvery = time.Minute

// eraseEnvironments erases the environments that have had their week, and scrubs the
// database once erasures have paused, as well as when the term begins.
func (s *Server) eraseEnvironments(ctx context.Context) {
	var (
		looked, scrubbedAt time.Time
		seen, scrubbed     int64 = 0, -1 // counts of erasures
	)
	s.repeat(ctx, "old environments", func() error {
		if time.Since(looked) > eraseEvery {
			if err := s.expireEnvironments(ctx); err != nil {
				return err
			}
			looked = time.Now()
		}
		erasures := s.store.Erasures()
		paused := erasures == seen
		seen = erasures
		if erasures == scrubbed || !paused && time.Since(scrubbedAt) < eraseEvery {
			return nil
		}
		done, err := s.store.Scrub(ctx)
		if done {
			scrubbed, scrubbedAt = erasures, time.Now()
		}
		return err
	})
}

func (s *Server) expireEnvironments(ctx context.Context) error {
	for now := time.Now(); ; {
		expired, err := view(ctx, s.store, func(r store.Reader) ([]job.ID, error) { return r.ExpiredEnvironments(now) })
		if err != nil || len(expired) == 0 {
			return err
		}
		if err := s.loop.inspect(ctx, func(l *loop) error { return l.store.ExpireEnvironments(now) }); err != nil {
			return err
		}
	}
}

// lendEnvironment gives a job whose environment has been erased that of the caller who
// retries it. It must be the owner's, since the job's tasks can print it.
func lendEnvironment(past *state.StoredJob, who caller, environ []string) error {
	const erased = "job %d ended over a week ago, so its environment has been erased"
	isSpark := slices.ContainsFunc(past.Spec.Stages[0].Roles, func(role job.Role) bool {
		return strings.Contains(strings.Join(role.Command, " "), spark.MemberCommand)
	})
	switch {
	case past.State == job.Succeeded: // the core says that there is nothing to retry
		return nil
	case isSpark:
		return errorf(connect.CodeFailedPrecondition, erased+", and its Spark settings with it: submit it again", past.ID)
	case !slices.ContainsFunc(past.Spec.Stages, func(stage job.Stage) bool { return !stage.CleanEnv }):
		return nil
	case who.Name != past.Owner.Name:
		return errorf(connect.CodeFailedPrecondition, erased+": only %s can retry it, with their present one", past.ID, past.Owner.Name)
	case len(environ) == 0:
		return errorf(connect.CodeFailedPrecondition, erased+": send one with the request, as today's `allot retry` does", past.ID)
	}
	past.Spec.Environ = slices.DeleteFunc(environ, who.mustNotPass)
	return withCode(connect.CodeInvalidArgument, past.Spec.Validate())
}
