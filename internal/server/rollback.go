package server

import (
	"context"
	"net/http"
	"slices"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/store"
)

// This file keeps clients and workers that have seen a history which the store has lost
// from being joined to the present one. The store's own part is in its rollback.go.

// checkTerm refuses a request that is meant for another job of the same number, and else
// names the job's term in reply; see wire.JobTermHeader.
func (s *Server) checkTerm(ctx context.Context, id job.ID, request, reply http.Header) error {
	term, err := s.store.TermOf(id, func(id job.ID) (*store.Job, error) {
		return view(ctx, s.store, func(r store.Reader) (*store.Job, error) { return findJob(r, id) })
	})
	if err != nil {
		return err
	}
	if known := request.Get(wire.JobTermHeader); known != "" && known != term {
		return errorf(connect.CodeNotFound, "job %d has been lost, since the server's database was restored, replaced or failed over: submit it again", id)
	}
	reply.Set(wire.JobTermHeader, term)
	return nil
}

// sameJob is the interceptor that applies checkTerm to each call that names or makes a job.
func (s *Server) sameJob(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		term := http.Header{}
		if about, ok := request.Any().(jobRequest); ok {
			if err := s.checkTerm(ctx, job.ID(about.GetJob()), request.Header(), term); err != nil {
				return nil, err
			}
		}
		response, err := next(ctx, request)
		if err != nil {
			return nil, err
		}
		if made, ok := response.Any().(jobRequest); ok {
			_ = s.checkTerm(ctx, job.ID(made.GetJob()), nil, term) // the job is stored, and its client must hear so
		}
		if name := term.Get(wire.JobTermHeader); name != "" {
			response.Header().Set(wire.JobTermHeader, name)
		}
		return response, nil
	}
}

// attemptsByNode lists the attempts that a term finds running.
func attemptsByNode(snapshot state.Stored) map[string][]job.AttemptID {
	byNode := map[string][]job.AttemptID{}
	for i := range snapshot.Jobs {
		for _, attempt := range snapshot.Jobs[i].Attempts {
			byNode[attempt.Node] = append(byNode[attempt.Node], attempt.ID)
		}
	}
	return byNode
}

// begun returns those of a node's attempts from earlier terms that its worker does not
// list, although there is output of them. The store has lost their ends.
func (s *session) begun(listed []int64) (ids []job.AttemptID) {
	listed = slices.Sorted(slices.Values(listed))
	for _, id := range s.server.loop.inherited[s.Node] {
		if _, known := slices.BinarySearch(listed, int64(id)); known || s.server.loop.live.get(id) == nil {
			continue
		}
		log := s.output.logs.Reader(id, 0)
		if _, err := log.Next(); err == nil {
			ids = append(ids, id)
		}
		log.Close()
	}
	return ids
}
