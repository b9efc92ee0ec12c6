package client

import (
	"context"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/protocol/wire"
)

// jobTerms remembers the term that the server reported for each job, and sends it with later requests.
// The server can thus refuse a request if the job's number has since been given to another job; see
// wire.JobTermHeader.
type jobTerms struct {
	mu    sync.Mutex
	byJob map[int64]string
}

// aboutJob is a request that names a job, or the reply to a submission.
type aboutJob interface{ GetJob() int64 }

func (t *jobTerms) send(job int64, request http.Header) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if term := t.byJob[job]; term != "" {
		request.Set(wire.JobTermHeader, term)
	}
}

func (t *jobTerms) learn(job int64, reply http.Header) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if term := reply.Get(wire.JobTermHeader); term != "" {
		t.byJob[job] = term
	}
}

func (t *jobTerms) intercept(call connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		about, named := request.Any().(aboutJob)
		if named {
			t.send(about.GetJob(), request.Header())
		}
		response, err := call(ctx, request)
		if err != nil {
			return nil, err
		}
		if !named {
			about, named = response.Any().(aboutJob)
		}
		if named {
			t.learn(about.GetJob(), response.Header())
		}
		return response, nil
	}
}
