package server

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/unixsock"
	"github.com/allot/allot/internal/wire"
)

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

func TestAnotherUserIsRefusedWithTheReason(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can connect as another user")
	}
	f := newFixture(t)
	dir := string(f.options.Home)
	check(t, os.Chmod(dir, 0o755))
	check(t, os.Chmod(filepath.Dir(dir), 0o755))
	conn, err := dialAs(f.ctx, stranger, f.options.Home.Socket())
	if err != nil {
		t.Skipf("another user cannot reach the temporary folder: %v", err)
	}
	f.http = httpClient("", true)
	f.http.Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) { return conn, nil }

	const reason = "only that user and root may use it, not 1234567"
	client := allotv1.NewAllotServiceClient(f.http, baseURL)
	refused(t, errorOf(client.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1)})), connect.CodePermissionDenied, reason)
	refused(t, errorOf(f.tryJoin(&wire.Hello{Protocol: wire.Protocol, Node: "n"}, offer(1, "l"))), connect.CodePermissionDenied, reason)
}
