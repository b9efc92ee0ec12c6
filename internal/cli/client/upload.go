package client

import (
	"context"
	"errors"
	"io"
	"sync"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/workdir"
)

// Upload returns once the server has an archive on its disk. It sends only what the server lacks, and
// calls announce once if there is anything to send.
func (c *Client) Upload(ctx context.Context, archive *workdir.Archive, announce func()) error {
	announce = sync.OnceFunc(announce)
	err := c.upload(ctx, archive, announce)
	// The server has found the part that it already had to be damaged, as after a power cut, and has
	// dropped it.
	if connect.CodeOf(err) == connect.CodeDataLoss {
		return c.upload(ctx, archive, announce)
	}
	return err
}

// Submit is SubmitJob for a job whose snapshot, if it has one, has been uploaded. If the server lacks
// the snapshot, as a new leader may, Submit uploads it again.
func (c *Client) Submit(ctx context.Context, request *allotv1.SubmitJobRequest, archive *workdir.Archive) (*allotv1.SubmitJobResponse, error) {
	accepted, err := c.SubmitJob(ctx, request)
	if archive == nil || connect.CodeOf(err) != connect.CodeNotFound {
		return accepted, err
	}
	if err := c.Upload(ctx, archive, func() {}); err != nil {
		return nil, err
	}
	return c.SubmitJob(ctx, request)
}

func (c *Client) upload(ctx context.Context, archive *workdir.Archive, announce func()) error {
	request := &allotv1.UploadSnapshotRequest{Digest: string(archive.Digest), Size: archive.Size}
	piece := make([]byte, min(archive.Size, workdir.ChunkBytes))
	for {
		answer, err := c.UploadSnapshot(ctx, request)
		if err != nil || answer.GetReceived() >= archive.Size {
			return err
		}
		announce()
		n, err := archive.ReadAt(piece, answer.GetReceived())
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		request.Offset, request.Data = answer.GetReceived(), piece[:n]
	}
}
