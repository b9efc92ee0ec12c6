// Package api has the handlers of the calls that clients make. The comments in the .proto files are their contract.
//
// A handler runs beside the loop, once package gate has admitted its request. It checks the request, reads the
// store and the logs by itself, and asks its Backend for whatever needs the core or changes anything.
//
// Where things are:
//
//	jobs        submit, recall, jobs, batch, activity, estimates, visibility
//	results     results
//	output      watch, watch_store, watch_events, watch_tail, attach
//	cluster     cluster, overview, nodesearch, dashboard, usage, bookings
package api

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/estimate"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/live"
	"github.com/allot/allot/internal/server/results"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/taskfiles"
)

// Backend is what handlers may ask of the leading server. A method that changes anything returns once the
// change is stored. Its errors carry the API's codes.
type Backend interface {
	// Submit accepts a job, or returns the one that its owner has already submitted under the same key.
	Submit(context.Context, sched.Submission) (job.ID, error)
	// DryRun says what would become of a job, and changes nothing.
	DryRun(context.Context, sched.Submission) (sched.DryRunResult, error)
	// Explain returns a job, and why its tasks wait.
	Explain(context.Context, job.ID) (*store.Job, []state.Wait, error)
	// Waits returns the first of Explain's waits for each of the jobs that has any. Even with no jobs it
	// passes through the loop, so Attempts then has all that the store had before the call.
	Waits(context.Context, []job.ID) (map[job.ID]state.Wait, error)
	// Cancel stops a job or, if task is not nil, that task of it, with a note of why. It returns the job as it then stands.
	Cancel(ctx context.Context, id job.ID, task *allotv1.TaskRef, force bool, note string) (*store.Job, error)
	// Update changes a job that has not ended, and returns it as it then stands.
	Update(context.Context, job.ID, sched.Change) (*store.Job, error)
	// Resize changes the size of an elastic gang, and returns its job as it then stands.
	Resize(ctx context.Context, id job.ID, spec *job.Spec, to sched.Resizing) (*store.Job, error)
	// Retry runs a job's failed tasks again. It uses environ if the job's own environment has been erased.
	Retry(ctx context.Context, id job.ID, spec *job.Spec, who gate.Caller, environ []string) (tasks int, err error)
	// Requeue stops the running attempts of a job or, if element is not nil, of that element, to run them again.
	Requeue(ctx context.Context, id job.ID, element *int, note string) error
	// RemoveFiles removes the output, the kept files and the snapshot of a job that has ended.
	RemoveFiles(context.Context, job.ID) (freed int64, err error)
	// Upload stores a piece of a snapshot, and returns how many of its bytes the server now has.
	Upload(context.Context, workdir.Upload) (received int64, err error)
	// OpenTunnel opens a stream to the worker of a node. It returns tunnel.ErrClosed if that worker is not
	// connected.
	OpenTunnel(ctx context.Context, node string, opening *allotv1.Opening) (*tunnel.Tunnel, error)

	// Survey looks at some parts of the cluster, all at one moment.
	Survey(context.Context, Parts) (*Survey, error)
	// Drain takes a node or a device out of service. Without a reason, it keeps that of an earlier drain.
	// It returns the node as it then stands, and the reason to log.
	Drain(ctx context.Context, target Target, evict bool, reason string) (state.NodeStatus, string, error)
	// Resume puts a node or a device back in service, and returns the node as it then stands.
	Resume(context.Context, Target) (state.NodeStatus, error)
	// RemoveNode forgets a node and frees its name. Without force, it refuses one that is connected or busy.
	RemoveNode(ctx context.Context, name string, force bool) error
	// Book accepts a booking and chooses its room.
	Book(context.Context, state.BookingSpec, sched.Authority) (state.BookingStatus, error)
	// CancelBooking ends a booking at once.
	CancelBooking(context.Context, state.BookingID) error
	// Reload applies the server file anew.
	Reload(context.Context) (warnings []string, err error)
	// Shutdown returns once the server has stopped scheduling. Without force, it refuses while tasks run.
	Shutdown(ctx context.Context, force bool) error

	// Logs returns the output of a job's attempts, for as long as ctx lasts.
	Logs(ctx context.Context, id job.ID) *tasklog.JobLogs
	// Err says why the term has ended. Call it only after Handlers.Closing is closed.
	Err() error
}

// Handlers serve the calls of one term. The exported fields are set before Mux is called, and never change.
type Handlers struct {
	Backend   Backend
	Gate      *gate.Gate
	Store     *store.Store
	Files     *taskfiles.Library
	Attempts  *live.Attempts
	Watchers  *live.Watchers
	IdleJobs  *live.IdleJobs
	Estimator *estimate.Estimator
	Settings  *atomic.Pointer[config.Server]
	Log       *slog.Logger
	Personal  func() bool     // whether the cluster is one user's own, as that of `allot up` is
	Closing   <-chan struct{} // closed once the loop has ended, which tells streams to finish

	overviews overviewCache
	tables    results.Cache
}

// Mux returns the routes of all services, which must stand behind the gate's Admit.
func (h *Handlers) Mux(workers wire.WorkerServiceHandler, workerFiles wire.WorkerFileServiceHandler) *http.ServeMux {
	mux, options := http.NewServeMux(), h.Gate.HandlerOptions(connect.UnaryInterceptorFunc(h.sameJob))
	mux.Handle(allotv1.NewAllotServiceHandler(h, options))
	mux.Handle(allotv1.NewAttachServiceHandler(h, options))
	mux.Handle(allotv1.NewBatchServiceHandler(h, options))
	mux.Handle(allotv1.NewBookingServiceHandler(h, options))
	mux.Handle(allotv1.NewDashboardServiceHandler(dashboardService{h, h.Gate}, options))
	mux.Handle(allotv1.NewFileServiceHandler(h, options))
	mux.Handle(allotv1.NewNodeServiceHandler(h, options))
	mux.Handle(allotv1.NewPoolServiceHandler(h, options))
	mux.Handle(allotv1.NewResultServiceHandler(h, options))
	mux.Handle(allotv1.NewSnapshotServiceHandler(h, options))
	mux.Handle(allotv1.NewTokenServiceHandler(h.Gate, options))
	mux.Handle(allotv1.NewUsageServiceHandler(h, options))
	mux.Handle(wire.NewWorkerServiceHandler(workers, options))
	mux.Handle(wire.NewWorkerFileServiceHandler(workerFiles, options))
	return mux
}

// checkTerm refuses a request that is meant for another job of the same number, as one can be after the
// database has been restored from a backup. Otherwise it names the job's term in reply; see
// wire.JobTermHeader. The store's part in this is in its rollback.go.
func (h *Handlers) checkTerm(ctx context.Context, id job.ID, request, reply http.Header) error {
	term, err := h.Store.TermOf(id, func(id job.ID) (*store.Job, error) { return rpc.ViewJob(ctx, h.Store, id) })
	if err != nil {
		return err
	}
	if known := request.Get(wire.JobTermHeader); known != "" && known != term {
		return rpc.Errorf(connect.CodeNotFound, "job %d has been lost, since the server's database was restored, replaced or failed over: submit it again", id)
	}
	reply.Set(wire.JobTermHeader, term)
	return nil
}

// sameJob is the interceptor that applies checkTerm to each call that names or makes a job.
func (h *Handlers) sameJob(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		term := http.Header{}
		if about, ok := request.Any().(gate.JobRequest); ok {
			if err := h.checkTerm(ctx, job.ID(about.GetJob()), request.Header(), term); err != nil {
				return nil, err
			}
		}
		response, err := next(ctx, request)
		if err != nil {
			return nil, err
		}
		if made, ok := response.Any().(gate.JobRequest); ok {
			_ = h.checkTerm(ctx, job.ID(made.GetJob()), nil, term) // the job is stored, and its client must hear so
		}
		if name := term.Get(wire.JobTermHeader); name != "" {
			response.Header().Set(wire.JobTermHeader, name)
		}
		return response, nil
	}
}

// audit logs who has made a change, unless it has failed.
func (h *Handlers) audit(ctx context.Context, failure error, event string, details ...slog.Attr) {
	if failure == nil {
		h.Log.LogAttrs(ctx, slog.LevelInfo, event, append(details, slog.String("by", gate.RequestOf(ctx).Caller.Name))...)
	}
}
