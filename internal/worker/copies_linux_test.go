package worker

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/protocol/wire"
)

// FetchArchive sends the file "archive", and breaks off after each piece. Until the
// file "go" exists, it sends only the first.
func (c *cluster) FetchArchive(_ context.Context, request *wire.FetchArchiveRequest, stream *connect.ServerStream[wire.FetchArchiveResponse]) error {
	rest := c.read("archive")[request.Offset:]
	if rest == "" {
		return nil
	}
	if _, err := os.Stat(filepath.Join(c.dir, "go")); err == nil || request.Offset == 0 {
		_ = stream.Send(&wire.FetchArchiveResponse{Data: []byte(rest[:min(len(rest), 1000)])})
	}
	return connect.NewError(connect.CodeUnavailable, errors.New("restarting"))
}

func TestAnAttemptWaitsForItsSnapshotAlone(t *testing.T) {
	t.Parallel()
	c, source := newCluster(t), t.TempDir()
	expect.OK(t, os.WriteFile(filepath.Join(source, "file"), []byte("submitted"), 0o600))
	tree, err := workdir.Scan(t.Context(), source)
	expect.OK(t, err)
	archive, err := tree.Pack(t.Context())
	expect.OK(t, err)
	defer archive.Close()
	data, err := io.ReadAll(io.NewSectionReader(archive, 0, archive.Size))
	expect.OK(t, errors.Join(err, os.WriteFile(filepath.Join(c.dir, "archive"), data, 0o600)))
	inCopy := func(id int64) *wire.Order {
		order := c.order(id, "cat file")
		order.Launch.Snapshot = &wire.Snapshot{Digest: string(archive.Digest), Cwd: "."}
		return order
	}

	_, stop := c.start()
	p := c.joined()
	p.send(inCopy(1), inCopy(2), c.order(3, "echo plain"))
	p.wantResult(3, exited, "plain\n")
	p.acknowledge(3)
	p.send(&wire.Order{Attempt: 1})
	p.wantResult(1, wire.Ending_ENDING_STOPPED, "")

	// The next worker does not know the one that still waits, so it is ordered again.
	stop()
	c.start()
	next := c.joined()
	if next.Incarnation != p.Incarnation || slices.Contains(next.Attempts, 2) {
		t.Errorf("joined with the incarnation %s and %v, after %s", next.Incarnation, next.Attempts, p.Incarnation)
	}
	next.send(inCopy(2))
	c.touch("go")
	next.wantResult(2, exited, "submitted")
}
