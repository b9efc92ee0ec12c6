package server

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/server/api"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/metrics"
	"github.com/allot/allot/internal/server/store"
)

const (
	healthPath = "/healthz"

	// stallTime is how long the loop may spend on one batch before the server is unhealthy.
	stallTime = 30 * time.Second
)

// state returns how the server stands. It uses neither the loop nor the store, since anybody may ask
// for it.
func (s *Server) state() metrics.State {
	if !s.handling.TryRLock() {
		if errors.Is(*s.unavailable.Load(), store.ErrStandby) {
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
		if r.URL.Path != healthPath && r.URL.Path != gate.MetricsPath {
			next.ServeHTTP(w, r)
			return
		}
		state := s.state()
		if r.URL.Path == gate.MetricsPath && state == metrics.Leading {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Connection", "close") // an anonymous connection would soon be dropped, perhaps amid the next request
		w.Header().Set("Cache-Control", "no-store")
		if r.URL.Path == gate.MetricsPath {
			metrics.ServeState(w, r, state)
			return
		}
		if !state.Healthy() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, state)
	})
}

// serveMetrics answers a scrape of the leader. The loop only copies its state, and the sums are made
// outside it.
func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	survey, err := backend{s}.Survey(r.Context(), api.Nodes|api.Queues|api.Pools|api.Jobs|api.Bookings)
	if err != nil {
		_ = connect.NewErrorWriter().Write(w, r, err)
		return
	}
	s.metrics.Serve(w, r, &survey.Cluster)
}
