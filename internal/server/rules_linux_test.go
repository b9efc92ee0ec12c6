package server

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/auth"
)

// The callers who may do a thing, by their names in callers.
var (
	administrators = []string{"the server's user", "admin token", "admin by name", "admin by group", "socket admin"}
	controllers    = append([]string{"owner", "queue admin"}, administrators...)
	anyUser        = append([]string{"other user", "other queue's admin", "socket user"}, controllers...)
	joiners        = []string{"worker token", "the server's user", "socket admin"}
	unknown        = []string{"no token", "no bearer", "garbled token", "unknown token", "revoked token", "expired token"}
)

// permitted says, apart from the rules, who may make which request of each method. Job 1 is the owner's.
var permitted = map[protoreflect.Name]map[string][]string{
	"SubmitJob":      {`{}`: anyUser},
	"RehearseJob":    {`{}`: anyUser},
	"ListJobs":       {`{}`: anyUser},
	"GetJob":         {`{"job": 1}`: anyUser},
	"ListAttempts":   {`{"job": 1}`: anyUser},
	"ExplainJob":     {`{"job": 1}`: anyUser},
	"WatchJob":       {`{"job": 1}`: anyUser, `{"job": 1, "output": true}`: controllers, `{"job": 1, "output": true, "task": {}}`: controllers},
	"CancelJob":      {`{"job": 1}`: controllers, `{"job": 1, "task": {}}`: controllers},
	"RemoveJobFiles": {`{"job": 1}`: controllers},
	"RetryJob":       {`{"job": 1}`: controllers},
	"UpdateJob":      {`{"job": 1, "paused": false}`: controllers},
	"ResizeJob":      {`{"job": 1, "tasks": 1}`: controllers, `{"job": 1, "add": {"name": "more"}}`: {"owner"}},
	"Attach":         {`{"job": 1}`: append([]string{"owner"}, administrators...)},
	"Rejoin":         {`{"job": 1}`: controllers},
	"ListNodes":      {`{}`: anyUser},
	"CreateLink":     {`{}`: anyUser},
	"SignIn":         {`{}`: anyUser},
	"SignOut":        {`{}`: anyUser},
	"GetOverview":    {`{}`: anyUser},
	"TailOutput":     {`{"job": 1, "attempt": 1}`: controllers},
	"ListPools":      {`{}`: anyUser},
	"GetUsage":       {`{}`: anyUser},
	"ListStandings":  {`{}`: anyUser},
	"ListBookings":   {`{}`: anyUser},
	"CancelBooking":  {`{"id": 99999}`: anyUser}, // there is none; e2e/queues tries those that there are
	"CreateBooking": {
		`{"spec": {"length": "60s", "gpus": 9, "users": ["x"], "queue": "a"}}`:                append([]string{"queue admin"}, administrators...),
		`{"spec": {"length": "60s", "gpus": 9, "users": ["x"], "queue": "a"}, "force": true}`: administrators,
		`{"spec": {"length": "60s", "nodes": ["none"], "users": ["x"], "queue": "a"}}`:        administrators,
		`{"spec": {"length": "60s", "nodes": ["none"], "maintenance": true}}`:                 administrators,
	},
	"GetScenario":      {`{}`: anyUser},
	"ListQueues":       {`{}`: anyUser},
	"GetServer":        {`{}`: anyUser},
	"Reload":           {`{}`: administrators},
	"Shutdown":         {`{}`: administrators},
	"DrainNode":        {`{}`: administrators},
	"ResumeNode":       {`{}`: administrators},
	"DrainDevice":      {`{}`: administrators},
	"ResumeDevice":     {`{}`: administrators},
	"RemoveNode":       {`{}`: administrators},
	"CreateToken":      {`{}`: administrators},
	"ListTokens":       {`{}`: administrators},
	"RevokeToken":      {`{}`: administrators},
	"GetAuthority":     {`{}`: anyUser},
	"GetSnapshotLimit": {`{}`: anyUser},
	"UploadSnapshot":   {`{}`: anyUser},
	"GetSite":          {`{}`: anyUser},
	"ListJobDetails":   {`{}`: anyUser},
	"RequeueJob":       {`{"job": 1, "element": 7}`: controllers},
	"RecallJob":        {`{"job": 1}`: {"owner"}},
	"ListGangSizes":    {`{"job": 1}`: anyUser},
	"SummarizeFiles":   {`{"job": 1}`: controllers},
	"ListFiles":        {`{"job": 1}`: controllers},
	"ReadFile":         {`{"job": 1}`: controllers},
	"ListResults":      {`{"job": 1}`: controllers},
	"ExportResults":    {`{"job": 1}`: controllers},
	"ExportCSV":        {`{"job": 1}`: controllers},
	"ListPoints":       {`{"job": 1}`: controllers},
	"GetTask":          {`{"job": 1}`: controllers},
	"ListSeries":       {`{"job": 1}`: controllers},
	"OfferFiles":       {`{}`: joiners},
	"UploadFile":       {`{}`: joiners},
	"DownloadFile":     {`{}`: joiners},
	"SettleFiles":      {`{}`: joiners},
	"ListEarlierFiles": {`{}`: joiners},
	"ListInputs":       {`{}`: joiners},
	"ReviewLeftFiles":  {`{}`: joiners},
	"FetchArchive":     {`{}`: joiners},
	"ReviewArchives":   {`{}`: joiners},
	"Session":          {`{}`: joiners},
}

const rulesFile = `
admins: [named, "@operators", "1234568"]
groups: {operators: [member], leads: [lead]}
queues: [{name: a, capacity: 1w, admins: ["@leads"]}, {name: b, capacity: 1w, admins: [neighbour]}]
`

func TestEveryMethodAsEveryCaller(t *testing.T) {
	f := newSecureFixture(t, rulesFile)
	callers := f.callers()
	w := f.join("n", offer(1, "incarnation"))
	spec := tasks(1)
	spec.Queue = "a"
	f.holding(f.token(userToken, "owner")).submit(spec)
	w.order() // it runs to the end, so no Shutdown succeeds

	for procedure, method := range procedures() { // for /metrics, see TestWhoMayReadMetrics
		if permitted[method.Name()] == nil {
			t.Errorf("%s is not in this test's table", procedure)
		}
		for request, allowed := range permitted[method.Name()] {
			for name, client := range callers {
				want := "permission_denied"
				if slices.Contains(allowed, name) {
					want = "let in"
				} else if slices.Contains(unknown, name) {
					want = "unauthenticated"
				}
				if err := callMethod(f.ctx, client, procedure, method, request); admission(err) != want {
					t.Errorf("%s %s as %s: %v, want %s", procedure, request, name, err, want)
				}
			}
		}
	}
	expect.Equal(t, "methods tried", len(procedures()), len(permitted))
}

func admission(err error) string {
	switch code := connect.CodeOf(err); {
	case err == nil, connect.IsWireError(err) && (code == connect.CodeInvalidArgument || code == connect.CodeNotFound || code == connect.CodeFailedPrecondition):
		return "let in"
	default:
		return code.String()
	}
}

// callMethod sends one request, given in JSON, as the unknown fields of an empty message.
func callMethod(ctx context.Context, httpClient *http.Client, procedure string, method protoreflect.MethodDescriptor, text string) error {
	message := dynamicpb.NewMessage(method.Input())
	request := connect.NewRequest(new(emptypb.Empty))
	request.Msg.ProtoReflect().SetUnknown(expect.Value(proto.Marshal(expect.Value(message, protojson.Unmarshal([]byte(text), message)))))
	client := connect.NewClient[emptypb.Empty, emptypb.Empty](httpClient, baseURL+procedure)
	if !method.IsStreamingServer() && !method.IsStreamingClient() {
		return expect.ErrorOf(client.CallUnary(ctx, request))
	}
	stream, err := client.CallServerStream(ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	stream.Receive()
	return stream.Err()
}

func (f *fixture) callers() map[string]*http.Client {
	as := func(kind allotv1.TokenKind, user string) *http.Client { return f.holding(f.token(kind, user)).http }
	revoked := f.token(adminToken, "owner")
	f.revoke(revoked)
	good := f.token(adminToken, "owner")
	callers := map[string]*http.Client{
		"the server's user":   f.http,
		"admin token":         as(adminToken, "operator"),
		"admin by name":       as(userToken, "named"),
		"admin by group":      as(userToken, "member"),
		"owner":               as(userToken, "owner"),
		"queue admin":         as(userToken, "lead"),
		"other queue's admin": as(userToken, "neighbour"),
		"other user":          as(userToken, "root"),
		"worker token":        as(workerToken, ""),
		"metrics token":       as(allotv1.TokenKind_TOKEN_KIND_METRICS, ""),
		"no token":            tlsClient(f.tlsHost(), good.Pin, ""),
		"no bearer":           tlsClient(f.tlsHost(), good.Pin, "Basic "+good.Reveal()),
		"garbled token":       tlsClient(f.tlsHost(), good.Pin, "Bearer "+good.Reveal()[:100]),
		"unknown token":       f.holding(auth.NewToken(good.Pin)).http,
		"revoked token":       f.holding(revoked).http,
		"expired token":       f.holding(f.tokenFrom(&allotv1.CreateTokenRequest{Kind: adminToken, User: "owner", Lifetime: durationpb.New(time.Nanosecond)})).http,
	}
	dir := string(f.options.Home)
	expect.OK(f.t, os.Chmod(dir, 0o711))
	expect.OK(f.t, os.Chmod(filepath.Dir(dir), 0o711))
	for name, uid := range map[string]uintptr{"socket user": 1_234_567, "socket admin": 1_234_568} {
		conn, err := dialAs(f.ctx, uid, f.options.Home.Socket())
		if err != nil {
			f.t.Logf("no %s, which takes root and an open temporary folder: %v", name, err)
			continue
		}
		_ = conn.Close()
		callers[name] = httpClient("", true)
		callers[name].Transport.(*http.Transport).DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialAs(ctx, uid, f.options.Home.Socket())
		}
	}
	return callers
}

// dialAs connects from a thread that has another uid, and ends with its goroutine.
func dialAs(ctx context.Context, uid uintptr, socket string) (conn net.Conn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, ^uintptr(0), uid, ^uintptr(0)); errno != 0 {
			err = errno
			return
		}
		conn, err = unixsock.Dial(ctx, socket)
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, ^uintptr(0), 0, ^uintptr(0))
	}()
	<-done
	return conn, err
}
