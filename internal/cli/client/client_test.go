package client

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/unixsock"
)

// flaky breaks off its first call, and answers later ones.
type flaky struct {
	allotv1.UnimplementedAllotServiceHandler
	calls   atomic.Int32
	resumed atomic.Pointer[allotv1.Cursor]
}

func (f *flaky) breakOffOnce() {
	if f.calls.Add(1) == 1 {
		panic(http.ErrAbortHandler)
	}
}

func (f *flaky) SubmitJob(context.Context, *allotv1.SubmitJobRequest) (*allotv1.SubmitJobResponse, error) {
	f.breakOffOnce()
	return &allotv1.SubmitJobResponse{Job: 1}, nil
}

func (f *flaky) GetJob(context.Context, *allotv1.GetJobRequest) (*allotv1.GetJobResponse, error) {
	f.calls.Add(1)
	return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("no"))
}

func (f *flaky) WatchJob(_ context.Context, request *allotv1.WatchJobRequest, stream *connect.ServerStream[allotv1.WatchJobResponse]) error {
	if request.GetCursor() != nil {
		f.resumed.Store(request.GetCursor())
		return nil
	}
	started := func(id int64) *allotv1.WatchEvent {
		return &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Started{Started: &allotv1.Attempt{Id: id}}}
	}
	if err := stream.Send(&allotv1.WatchJobResponse{Events: []*allotv1.WatchEvent{
		started(3), started(4), started(5),
		{Event: &allotv1.WatchEvent_Output{Output: &allotv1.Output{Attempt: 3, Offset: 10, Data: []byte("abc")}}},
		{Event: &allotv1.WatchEvent_Ended{Ended: &allotv1.Attempt{Id: 5}}},
	}}); err != nil {
		return err
	}
	return connect.NewError(connect.CodeUnavailable, errors.New("shutting down"))
}

func serveFlaky(t *testing.T) (*flaky, *Client) {
	address := Address{Socket: filepath.Join(t.TempDir(), "allot.sock")}
	listener, err := unixsock.Listen(address.Socket)
	if err != nil {
		t.Fatal(err)
	}
	f := &flaky{}
	_, handler := allotv1.NewAllotServiceHandler(f)
	server := &http.Server{Handler: handler, Protocols: &http.Protocols{}}
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return f, New(address)
}

func TestSubmissionIsRepeatedOnlyWithAKey(t *testing.T) {
	for key, wantCalls := range map[string]int32{"key": 2, "": 1} {
		f, c := serveFlaky(t)
		_, err := c.SubmitJob(t.Context(), &allotv1.SubmitJobRequest{IdempotencyKey: key})
		if calls := f.calls.Load(); calls != wantCalls || (err == nil) != (key != "") {
			t.Errorf("with key %q: %d calls, %v", key, calls, err)
		}
	}
}

func TestRefusalIsNotRepeated(t *testing.T) {
	f, c := serveFlaky(t)
	if _, err := c.GetJob(t.Context(), &allotv1.GetJobRequest{}); err == nil || f.calls.Load() != 1 {
		t.Errorf("%d calls, %v", f.calls.Load(), err)
	}
}

func TestServerNeverReachedIsNotWaitedFor(t *testing.T) {
	c := New(Address{Socket: filepath.Join(t.TempDir(), "allot.sock")})
	c.OnOutage = func(context.Context, int, error) { t.Fatal("it tried again") }
	if _, err := c.ListNodes(t.Context(), &allotv1.ListNodesRequest{}); !errors.Is(err, ErrNoServer) {
		t.Errorf("got %v", err)
	}
}

func TestWatchResumesFromItsCursor(t *testing.T) {
	f, c := serveFlaky(t)
	if err := c.Watch(t.Context(), &allotv1.WatchJobRequest{}, func(*allotv1.WatchJobResponse) error { return nil }); err != nil {
		t.Fatal(err)
	}
	want := &allotv1.Cursor{LastAttempt: 5, Offsets: map[int64]int64{3: 13, 4: 0}}
	if diff := cmp.Diff(want, f.resumed.Load(), protocmp.Transform()); diff != "" {
		t.Errorf("cursor (-want +got):\n%s", diff)
	}
}
