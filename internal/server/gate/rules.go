package gate

import (
	"context"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// MetricsPath is where Prometheus scrapes.
const MetricsPath = "/metrics"

// audience is who may call a procedure.
type audience int

const (
	users           audience = iota + 1
	owners                   // the owner of the job that the request names, and administrators of the server or its queue
	ownersForOutput          // owners if the request asks for output, else users
	admins
	monitors // users, and metrics tokens
	workers  // worker tokens, and administrators on the socket
)

// rule is all that is checked before a procedure's handler runs.
type rule struct {
	audience audience
	call     callClass
}

// rules has every procedure that may be called. One that is missing here is refused.
var rules = map[string]rule{
	MetricsPath: {monitors, calls},

	allotv1.AllotServiceSubmitJobProcedure:      {users, submissions}, // the core applies the queue's ACL
	allotv1.AllotServiceRehearseJobProcedure:    {users, submissions},
	allotv1.AllotServiceListJobsProcedure:       {users, calls},
	allotv1.AllotServiceGetJobProcedure:         {users, calls},        // see api.visibilities
	allotv1.AllotServiceRecallJobProcedure:      {owners, submissions}, // its handler refuses administrators
	allotv1.AllotServiceListAttemptsProcedure:   {users, calls},
	allotv1.AllotServiceExplainJobProcedure:     {users, calls},
	allotv1.AllotServiceWatchJobProcedure:       {ownersForOutput, streams},
	allotv1.AllotServiceCancelJobProcedure:      {owners, calls},
	allotv1.AllotServiceRetryJobProcedure:       {owners, submissions},
	allotv1.AllotServiceUpdateJobProcedure:      {owners, calls},
	allotv1.AllotServiceResizeJobProcedure:      {owners, calls}, // see api's admitRole
	allotv1.AllotServiceRemoveJobFilesProcedure: {owners, calls},
	allotv1.AllotServiceListNodesProcedure:      {users, calls},
	allotv1.AllotServiceListQueuesProcedure:     {users, calls},
	allotv1.AllotServiceGetServerProcedure:      {users, calls},
	allotv1.AllotServiceReloadProcedure:         {admins, calls},
	allotv1.AllotServiceShutdownProcedure:       {admins, calls},

	allotv1.AttachServiceAttachProcedure: {users, attachments}, // see api's admitOpening
	allotv1.AttachServiceRejoinProcedure: {owners, calls},

	allotv1.BatchServiceGetSiteProcedure:        {users, calls},
	allotv1.BatchServiceListJobDetailsProcedure: {users, calls}, // see api.visibilities
	allotv1.BatchServiceRequeueJobProcedure:     {owners, calls},

	allotv1.BookingServiceCreateBookingProcedure: {users, calls}, // see api's authorityFor
	allotv1.BookingServiceListBookingsProcedure:  {users, calls},
	allotv1.BookingServiceCancelBookingProcedure: {users, calls}, // its handler asks Administers

	allotv1.DashboardServiceCreateLinkProcedure:    {users, calls},
	allotv1.DashboardServiceSignInProcedure:        {users, calls},
	allotv1.DashboardServiceSignOutProcedure:       {users, calls},
	allotv1.DashboardServiceGetOverviewProcedure:   {users, calls},
	allotv1.DashboardServiceListGangSizesProcedure: {users, reports},
	allotv1.DashboardServiceTailOutputProcedure:    {owners, calls},

	allotv1.FileServiceSummarizeFilesProcedure: {owners, calls},
	allotv1.FileServiceListFilesProcedure:      {owners, calls},
	allotv1.FileServiceReadFileProcedure:       {owners, fileReads},

	allotv1.PoolServiceListPoolsProcedure: {users, calls},

	allotv1.ResultServiceListResultsProcedure:   {owners, tables},
	allotv1.ResultServiceExportResultsProcedure: {owners, tables},
	allotv1.ResultServiceExportCSVProcedure:     {owners, tables},
	allotv1.ResultServiceListPointsProcedure:    {owners, tables},
	allotv1.ResultServiceGetTaskProcedure:       {owners, calls},
	allotv1.ResultServiceListSeriesProcedure:    {owners, tables},

	allotv1.UsageServiceGetUsageProcedure:      {users, reports},
	allotv1.UsageServiceListStandingsProcedure: {users, calls},
	allotv1.UsageServiceGetScenarioProcedure:   {users, reports}, // see history.NewScenario

	allotv1.NodeServiceDrainNodeProcedure:    {admins, calls},
	allotv1.NodeServiceResumeNodeProcedure:   {admins, calls},
	allotv1.NodeServiceDrainDeviceProcedure:  {admins, calls},
	allotv1.NodeServiceResumeDeviceProcedure: {admins, calls},
	allotv1.NodeServiceRemoveNodeProcedure:   {admins, calls},

	allotv1.TokenServiceCreateTokenProcedure:  {admins, calls},
	allotv1.TokenServiceListTokensProcedure:   {admins, calls},
	allotv1.TokenServiceRevokeTokenProcedure:  {admins, calls},
	allotv1.TokenServiceGetAuthorityProcedure: {users, calls},

	allotv1.SnapshotServiceGetSnapshotLimitProcedure: {users, calls},
	allotv1.SnapshotServiceUploadSnapshotProcedure:   {users, uploads},

	wire.WorkerServiceFetchArchiveProcedure:   {workers, downloads}, // see server's archiveFor
	wire.WorkerServiceReviewArchivesProcedure: {workers, downloads},
	wire.WorkerServiceSessionProcedure:        {workers, sessions}, // see AuthorizeWorker

	wire.WorkerFileServiceOfferFilesProcedure:       {workers, filePieces}, // for all of these, see server's attemptOf
	wire.WorkerFileServiceUploadFileProcedure:       {workers, filePieces},
	wire.WorkerFileServiceDownloadFileProcedure:     {workers, filePieces},
	wire.WorkerFileServiceSettleFilesProcedure:      {workers, downloads},
	wire.WorkerFileServiceListEarlierFilesProcedure: {workers, downloads},
	wire.WorkerFileServiceListInputsProcedure:       {workers, downloads},
	wire.WorkerFileServiceReviewLeftFilesProcedure:  {workers, downloads},
}

// ruleFor returns a procedure's rule if c may call it, as far as that can be told without the request's
// body. What depends on the job that a request names is left to ownerCheck.
func (c Caller) ruleFor(procedure string) (rule, error) {
	r, known := rules[procedure]
	switch {
	case !known:
		return r, rpc.Errorf(connect.CodeUnimplemented, "this server has no method %.200q", procedure)
	case c.browser != nil && !c.browser.mayCall(procedure):
		return r, rpc.Errorf(connect.CodePermissionDenied, "a dashboard's session can only look and cancel")
	case c.attempt != 0 && (procedure == allotv1.DashboardServiceCreateLinkProcedure || procedure == allotv1.DashboardServiceSignInProcedure):
		return r, rpc.Errorf(connect.CodePermissionDenied, "a job cannot sign in to the dashboard, since the session would outlast it")
	case c.resizes != 0 && procedure != allotv1.AllotServiceGetJobProcedure && procedure != allotv1.AllotServiceResizeJobProcedure:
		return r, rpc.Errorf(connect.CodePermissionDenied, "a gang's leader can only read and resize its job")
	case c.scraper && r.audience != monitors:
		return r, rpc.Errorf(connect.CodePermissionDenied, "a metrics token can only read %s", MetricsPath)
	case c.worker && r.audience != workers:
		return r, rpc.Errorf(connect.CodePermissionDenied, "a worker token can only join: make a user's with `allot token create --user NAME`")
	case r.audience == workers && !c.worker && (c.key != nil || !c.Admin):
		return r, rpc.Errorf(connect.CodePermissionDenied, "%s may not join as a worker: that takes a token from `allot token create --worker`", c)
	case r.audience == admins && !c.Admin:
		return r, rpc.Errorf(connect.CodePermissionDenied, "%s is not an administrator of this server", c)
	}
	return r, nil
}

// Controls reports whether the caller of a request may change a job, and read its commands and output.
func (g *Gate) Controls(ctx context.Context, j *store.Job) bool {
	who := RequestOf(ctx).Caller
	if who.resizes != 0 {
		return who.resizes == j.ID
	}
	return who.Name == j.Owner.Name || g.Administers(ctx, j.Queue)
}

// Administers reports whether the caller of a request is an administrator of the server, or of the queue
// with the given path.
func (g *Gate) Administers(ctx context.Context, queue string) bool {
	who, tree := RequestOf(ctx).Caller, g.settings.Load().Sched.Queues
	return who.Admin || who.attempt == 0 && tree.MayAdminister(tree.Resolve(queue), who.User)
}

// ownerCheck is the interceptor that holds a request back unless its caller
// controls the job, where the rule asks for that.
type ownerCheck struct{ *Gate }

// JobRequest is a request that names a job.
type JobRequest interface{ GetJob() int64 }

func (o ownerCheck) check(ctx context.Context, request JobRequest) error {
	if watch, ok := request.(*allotv1.WatchJobRequest); ok && !watch.Output {
		return nil
	}
	found, err := rpc.ViewJob(ctx, o.store, job.ID(request.GetJob()))
	if err != nil || o.Controls(ctx, found) {
		return err
	}
	return rpc.Errorf(connect.CodePermissionDenied,
		"job %d belongs to %s: only its owner or an administrator of %s may change it or read its output", found.ID, found.Owner.Name, found.Queue)
}

func (r rule) checksOwner() bool { return r.audience == owners || r.audience == ownersForOutput }

func (o ownerCheck) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		if err := o.check(ctx, request.Any().(JobRequest)); err != nil {
			return nil, err
		}
		return next(ctx, request)
	}
}

func (o ownerCheck) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return next(ctx, checkedStream{conn, func(request JobRequest) error { return o.check(ctx, request) }})
	}
}

func (ownerCheck) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

type checkedStream struct {
	connect.StreamingHandlerConn

	check func(JobRequest) error
}

func (s checkedStream) Receive(request any) error {
	if err := s.StreamingHandlerConn.Receive(request); err != nil {
		return err
	}
	return s.check(request.(JobRequest))
}
