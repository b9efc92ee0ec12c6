package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/server/metrics"
	"github.com/allot/allot/internal/server/store"
)

const (
	healthPath  = "/healthz"
	metricsPath = "/metrics"

	// stallTime is how long the loop may spend on one batch before the server is unhealthy.
	stallTime = 30 * time.Second
)

// state gives the loop and the store nothing to do, since anybody may ask for it.
func (s *Server) state() metrics.State {
	if !s.handling.TryRLock() {
		if errors.Is(*s.absence.Load(), store.ErrStandby) {
			return metrics.Standby
		}
		return metrics.Failing
	}
	defer s.handling.RUnlock()
	if began := s.loop.stepBegan.Load(); began != nil && time.Since(*began) > stallTime {
		return metrics.Stalled
	}
	return metrics.Leading
}

// tellState answers what needs neither a term nor a token, and passes the rest to next.
// A server that does not lead cannot check tokens, so its only metric is the state that it tells anybody.
func (s *Server) tellState(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != healthPath && r.URL.Path != metricsPath {
			next.ServeHTTP(w, r)
			return
		}
		state := s.state()
		if r.URL.Path == metricsPath && state == metrics.Leading {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Connection", "close") // a stranger's would be dropped, perhaps amid the next request
		w.Header().Set("Cache-Control", "no-store")
		if r.URL.Path == metricsPath {
			metrics.ServeState(w, r, state)
			return
		}
		if !state.Healthy() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, state)
	})
}

// serveMetrics only copies within the loop, and adds up outside it.
func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	var cluster metrics.Cluster
	err := s.loop.inspect(r.Context(), func(l *loop) error {
		cluster = metrics.Cluster{Nodes: l.core.Nodes(), Queues: l.core.Queues(), Jobs: l.recorder.Jobs(), Pools: l.poolStates(s.settings.Load().Sched.Pools)}
		return nil
	})
	if err != nil {
		_ = connect.NewErrorWriter().Write(w, r, err)
		return
	}
	s.metrics.Serve(w, r, &cluster)
}

func (l *loop) poolStates(settings []state.Pool) (pools []metrics.Pool) {
	for _, p := range settings {
		pools = append(pools, metrics.Pool{Pool: p, State: pool.Connecting})
	}
	for _, src := range l.pools.sources {
		at := slices.IndexFunc(pools, func(p metrics.Pool) bool { return p.Name == src.Pool })
		if at < 0 {
			at, pools = len(pools), append(pools, metrics.Pool{Pool: state.Pool{Name: src.Pool, Partition: src.Partition}, State: pool.Retiring})
		}
		if src.settings != nil {
			pools[at].State = src.report.State
		}
		pools[at].Workers = append(pools[at].Workers, src.report.Workers...)
	}
	return pools
}

// audit logs who has made a change, unless it has failed.
func (s *Server) audit(ctx context.Context, failure error, event string, details ...slog.Attr) {
	if failure == nil {
		s.log.LogAttrs(ctx, slog.LevelInfo, event, append(details, slog.String("by", requestOf(ctx).caller.Name))...)
	}
}
