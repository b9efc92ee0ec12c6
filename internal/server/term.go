package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/api"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/notify"
	"github.com/allot/allot/internal/server/store"
)

// A server leads in terms. Each term restores a core from the store, and ends when a write fails or
// another server takes over. Between terms the server refuses every request.

const (
	// standbyPause is how often a standby asks to lead.
	standbyPause = 100 * time.Millisecond
	// maxFailurePause is the longest pause between terms that keep failing.
	maxFailurePause = 2 * time.Second
	// steadyTime is how long a term must last for its failure to count as a new one.
	steadyTime = 10 * time.Second
)

// backend is the current term as the handlers see it. See api.Backend for the contract of its methods.
type backend struct{ *Server }

func (s backend) Err() error                                   { return s.loop.endedError() }
func (s backend) Reload(ctx context.Context) ([]string, error) { return s.reload(ctx) }

func (s backend) Logs(ctx context.Context, id job.ID) *tasklog.JobLogs {
	return s.logs().OfJob(ctx, id, s.archive())
}

// beginTerm tries to lead. If it can, it restores the core and lets requests in.
func (s *Server) beginTerm(ctx context.Context) error {
	if err := s.folders.check(); err != nil { // a mount may have gone while the server stood by
		return err
	}
	st, err := s.db.Lead(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(st.TrackLastJob(s.home.LastJob()), s.gate.BeginTerm(st), s.recordBucket(ctx)); err != nil {
		return errors.Join(err, st.Resign())
	}
	s.reloading.Lock()
	defer s.reloading.Unlock()
	l, err := newLoop(st, s.settings.Load(), s.log, s.metrics)
	if err != nil {
		return errors.Join(err, st.Resign())
	}
	s.store, s.loop = st, l
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	snapshots := s.snapshotShelf()
	s.archives = &workdir.Store{Blobs: snapshots, Path: snapshots.drafts}
	s.library, s.estimator = s.newLibrary(), l.newEstimator()
	handlers := &api.Handlers{
		Backend: backend{s}, Gate: s.gate, Store: st, Files: s.library, Attempts: l.live, Watchers: l.watchers, IdleJobs: l.idleJobs,
		Estimator: s.estimator, Settings: &s.settings, Log: s.log, Closing: s.closing.Done(), Personal: func() bool { return !s.home.UsedByServer() },
	}
	mux := handlers.Mux(workerService{s}, workerService{s})
	mux.HandleFunc("GET "+gate.MetricsPath, s.serveMetrics)
	s.handler = s.gate.Admit(mux)
	s.overdue, s.interrupt = context.WithCancel(context.Background())
	s.handling.Unlock()
	return nil
}

// serveTerm runs the loop, the upkeep and the pools' drivers. It returns why the term failed, or nil if
// the server is to stop. In both cases the caller must then call endTerm.
func (s *Server) serveTerm(ctx context.Context) error {
	s.log.Info("leading", "database", s.db.String(), "epoch", s.store.Epoch())
	ctx, cancel := context.WithCancel(ctx)
	var chores sync.WaitGroup
	defer chores.Wait()
	defer cancel()
	chores.Go(func() { s.enforceRetention(ctx) })
	chores.Go(func() { s.enforceLogBudget(ctx) })
	chores.Go(func() { s.sweepSnapshots(ctx) })
	chores.Go(func() { s.tendArchive(ctx) })
	notices := notify.Sender{Store: s.store, Settings: func() config.Notify { return s.settings.Load().Notify }, Log: s.log}
	chores.Go(func() { notices.Run(ctx) })
	chores.Go(func() { s.library.Tidy(ctx) })
	chores.Go(func() { s.eraseEnvironments(ctx) })
	chores.Go(func() { s.estimator.Run(ctx) })
	chores.Go(func() { s.cancelIdleJobs(ctx) })
	if err := s.beginPools(ctx, &chores); err != nil {
		s.store.Fail(err) // the loop's first step reports it
	}
	if err := s.loop.run(ctx); err != nil {
		return err
	}
	pace.Sleep(ctx, s.loop.linger)
	return nil
}

// endTerm lets no more requests in, gives those in progress a short time to finish, and resigns. It
// reports whether any were in progress.
func (s *Server) endTerm() (busy bool) {
	busy = !s.handling.TryLock()
	if busy {
		s.beginClosing()
		defer time.AfterFunc(gate.DrainTime, s.interrupt).Stop()
		s.handling.Lock()
	}
	s.interrupt()
	if err := s.store.Resign(); err != nil {
		s.log.Warn("cannot close the database", "error", err)
	}
	s.store, s.loop = nil, nil
	return busy
}

// lead serves one term after another until the server is to stop. The last one,
// if it has not failed, is left for the caller to end.
func (s *Server) lead(ctx context.Context) error {
	backoff := pace.Backoff{First: 2 * standbyPause, Max: maxFailurePause}
	for {
		var err error
		if s.loop == nil {
			err = s.beginTerm(ctx)
		}
		if err == nil {
			began := time.Now()
			err = s.serveTerm(ctx)
			if err == nil {
				return nil
			}
			s.setUnavailable(err)
			s.endTerm()
			if time.Since(began) > steadyTime {
				backoff.Reset()
			}
		}
		pause := standbyPause
		switch {
		case errors.Is(err, store.ErrNewer):
			return err
		case errors.Is(err, store.ErrStandby):
			backoff.Reset()
		default:
			pause = backoff.Next()
		}
		if ctx.Err() == nil {
			s.setUnavailable(err)
		}
		if !pace.Sleep(ctx, pause) {
			return nil
		}
	}
}

// setUnavailable sets the error with which requests are refused between terms, and logs its cause
// unless that is unchanged.
func (s *Server) setUnavailable(cause error) {
	reason := unavailableError(cause)
	switch last := s.unavailable.Swap(&reason); {
	case last != nil && (*last).Error() == reason.Error() && s.loop == nil:
	case errors.Is(cause, store.ErrStandby):
		s.log.Info("standing by", "database", s.db.String())
	default:
		s.log.Error("cannot use the database; tasks go on, and the server keeps trying", "error", cause)
	}
}

// unavailableError says for clients why a server does not lead. A nil cause means that it is shutting
// down.
func unavailableError(cause error) error {
	switch {
	case cause == nil:
		return errors.New("the server is shutting down")
	case errors.Is(cause, store.ErrStandby):
		return fmt.Errorf("this server is a standby: %w", store.ErrStandby)
	}
	return fmt.Errorf("the server cannot store anything for now, and keeps trying: %w", cause)
}

// withinTerm returns a handler that serves requests only within a term. It interrupts a request that
// outlasts its term, so that the next term can begin.
func (s *Server) withinTerm() http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.handling.TryRLock() {
			_ = refusals.Write(w, r, connect.NewError(connect.CodeUnavailable, s.gate.RedactOutage(r, *s.unavailable.Load())))
			return
		}
		defer s.handling.RUnlock()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		interrupted := make(chan struct{})
		stop := context.AfterFunc(s.overdue, func() {
			defer close(interrupted)
			cancel()
			control := http.NewResponseController(w)
			_ = control.SetReadDeadline(time.Now())
			_ = control.SetWriteDeadline(time.Now())
		})
		defer func() {
			if !stop() {
				<-interrupted // w is not to be used once the handler has returned
			}
		}()
		s.handler.ServeHTTP(w, r.WithContext(ctx))
	})
}
