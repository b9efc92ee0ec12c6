package server

import (
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/wire"
)

func digestOf(archive string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(archive))) }

func (f *fixture) upload(digest string, size int64, data string) (int64, error) {
	answer, err := allotv1.NewSnapshotServiceClient(f.http, baseURL).UploadSnapshot(f.ctx, &allotv1.UploadSnapshotRequest{Digest: digest, Size: size, Data: []byte(data)})
	return answer.GetReceived(), err
}

func (f *fixture) fetch(attempt, offset int64) (archive string, err error) {
	stream := must(wire.NewWorkerServiceClient(f.http, baseURL).FetchArchive(f.ctx, &wire.FetchArchiveRequest{Attempt: attempt, Offset: offset}))
	defer stream.Close()
	for stream.Receive() {
		archive += string(stream.Msg().Data)
	}
	return archive, stream.Err()
}

func TestASnapshotIsItsOwnersAndItsWorkers(t *testing.T) {
	f := newSecureFixture(t, "snapshot_limit: 1Ki")
	owner, other := f.holding(f.token(userToken, "owner")), f.holding(f.token(userToken, "other"))
	node, stranger := f.holding(f.token(workerToken, "")), f.holding(f.token(workerToken, ""))
	w := must(node.joinAs("n"))
	spec := tasks(1)
	spec.Snapshot = digestOf("files")

	refused(t, errorOf(owner.upload("../allot.db", 5, "files")), connect.CodeInvalidArgument, "not a SHA-256")
	refused(t, errorOf(owner.upload(spec.Snapshot, 1025, "")), connect.CodeInvalidArgument, "snapshot_limit")
	refused(t, errorOf(owner.upload(spec.Snapshot, 4, "files")), connect.CodeInvalidArgument, "not within")
	refused(t, errorOf(owner.upload(spec.Snapshot, 5, "flies")), connect.CodeDataLoss, "does not match")
	same(t, "received", 5, must(owner.upload(spec.Snapshot, 5, "files")))
	same(t, "what another user is told", 0, must(other.upload(spec.Snapshot, 5, "")))
	refused(t, errorOf(other.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: spec})), connect.CodeNotFound, "no snapshot")

	id := owner.submit(spec)
	same(t, "the digest that another user sees", "", must(other.GetJob(f.ctx, &allotv1.GetJobRequest{Job: id})).Spec.Snapshot)
	order := w.order()
	if _, err := os.Stat(order.Launch.Dir); err == nil {
		t.Errorf("a worker that knows no snapshots would run the task in %s", order.Launch.Dir)
	}
	same(t, "the archive", "files", must(node.fetch(order.Attempt, 0)))
	same(t, "its rest", "es", must(node.fetch(order.Attempt, 3)))
	refused(t, errorOf(stranger.fetch(order.Attempt, 0)), connect.CodeNotFound, "runs no attempt")
	w.report(exited(order.Attempt, 0))
	refused(t, errorOf(node.fetch(order.Attempt, 0)), connect.CodeNotFound, "runs no attempt")
}
