package server

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func digestOf(archive string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(archive))) }

func (f *fixture) upload(digest string, size int64, data string) (int64, error) {
	answer, err := allotv1.NewSnapshotServiceClient(f.http, baseURL).UploadSnapshot(f.ctx, &allotv1.UploadSnapshotRequest{Digest: digest, Size: size, Data: []byte(data)})
	return answer.GetReceived(), err
}

func (f *fixture) fetch(attempt, offset int64) (archive string, err error) {
	stream := expect.Value(wire.NewWorkerServiceClient(f.http, baseURL).FetchArchive(f.ctx, &wire.FetchArchiveRequest{Attempt: attempt, Offset: offset}))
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
	w := expect.Value(node.joinAs("n"))
	spec := tasks(1)
	spec.Snapshot = digestOf("files")

	refused(t, expect.ErrorOf(owner.upload("../allot.db", 5, "files")), connect.CodeInvalidArgument, "not a SHA-256")
	refused(t, expect.ErrorOf(owner.upload(spec.Snapshot, 1025, "")), connect.CodeInvalidArgument, "snapshot_limit")
	refused(t, expect.ErrorOf(owner.upload(spec.Snapshot, 4, "files")), connect.CodeInvalidArgument, "not within")
	refused(t, expect.ErrorOf(owner.upload(spec.Snapshot, 5, "flies")), connect.CodeDataLoss, "does not match")
	expect.Equal(t, "received", expect.Value(owner.upload(spec.Snapshot, 5, "files")), 5)
	expect.Equal(t, "what another user is told", expect.Value(other.upload(spec.Snapshot, 5, "")), 0)
	refused(t, expect.ErrorOf(other.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: spec})), connect.CodeNotFound, "no snapshot")

	id := owner.submit(spec)
	expect.Equal(t, "the digest that another user sees", expect.Value(other.GetJob(f.ctx, &allotv1.GetJobRequest{Job: id})).Spec.Snapshot, "")
	order := w.order()
	expect.Equal(t, "the snapshot that it is to run in", order.Launch.Snapshot.GetDigest(), spec.Snapshot)
	expect.Equal(t, "the archive", expect.Value(node.fetch(order.Attempt, 0)), "files")
	expect.Equal(t, "its rest", expect.Value(node.fetch(order.Attempt, 3)), "es")
	refused(t, expect.ErrorOf(stranger.fetch(order.Attempt, 0)), connect.CodeNotFound, "runs no attempt")
	w.report(exited(order.Attempt, 0))
	refused(t, expect.ErrorOf(node.fetch(order.Attempt, 0)), connect.CodeNotFound, "runs no attempt")
}
