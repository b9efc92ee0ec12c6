package api

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/sim/forecast"
)

const maxKeyBytes = 256

// SubmitJob accepts a job, and answers once it is stored.
func (h *Handlers) SubmitJob(ctx context.Context, request *allotv1.SubmitJobRequest) (*allotv1.SubmitJobResponse, error) {
	spec, err := checkSubmission(request)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	who := gate.RequestOf(ctx).Caller
	spec.Environ = slices.DeleteFunc(spec.Environ, who.IsServerSecret)
	id, err := h.Backend.Submit(ctx, sched.Submission{Key: request.IdempotencyKey, Owner: who.User, Spec: spec})
	response := &allotv1.SubmitJobResponse{Job: int64(id)}
	if spec.Notify != (job.Notify{}) && h.Settings.Load().Notify.Of(who.Name) == (config.Destinations{}) {
		response.Warnings = []string{"no message will be sent, since notify in the server file has no mail address or webhook for " + who.Name}
	}
	return response, err
}

// RehearseJob is a dry run of SubmitJob.
func (h *Handlers) RehearseJob(ctx context.Context, request *allotv1.RehearseJobRequest) (*allotv1.RehearseJobResponse, error) {
	spec, err := checkSubmission(&allotv1.SubmitJobRequest{Spec: request.Spec})
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	submission := sched.Submission{Owner: gate.RequestOf(ctx).Caller.User, Spec: spec}
	result, err := h.Backend.DryRun(ctx, submission)
	if err != nil {
		return nil, err
	}
	response := &allotv1.RehearseJobResponse{Queue: result.Queue}
	var estimates []forecast.Estimate
	if request.Estimate && slices.ContainsFunc(result.Stages, func(stage sched.StageDryRun) bool { return stage.Reason != "" }) {
		estimates = h.Estimator.Rehearse(ctx, submission, result)
	}
	for i, stage := range result.Stages {
		response.StartNow += int64(stage.Starting)
		if stage.Reason == "" {
			continue
		}
		wait := waitToAPI(stage.Wait)
		if estimates != nil {
			wait.Estimate = estimateToAPI(estimates[i])
		}
		response.Waits = append(response.Waits, wait)
	}
	return response, nil
}

// checkSubmission finds, outside the loop, the faults that do not depend on the cluster.
func checkSubmission(request *allotv1.SubmitJobRequest) (*job.Spec, error) {
	spec, err := convert.SpecFromAPI(request.Spec)
	switch {
	case err != nil:
		return nil, err
	case len(request.IdempotencyKey) > maxKeyBytes:
		return nil, fmt.Errorf("an idempotency key of %d bytes is more than the limit of %d", len(request.IdempotencyKey), maxKeyBytes)
	case spec.Dir != "" && !filepath.IsAbs(spec.Dir):
		return nil, fmt.Errorf("the working directory %q is not an absolute path", spec.Dir)
	}
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	return spec, cmp.Or(spec.ValidateCommands(), checkImages(spec))
}

// checkImages refuses an image that could differ from one task to the next.
func checkImages(spec *job.Spec) error {
	for i := range spec.Stages {
		text := spec.Stages[i].Image.Ref
		if text == "" {
			continue
		}
		if ref, err := image.Parse(text); err != nil {
			return err
		} else if !ref.Pinned() || ref.From("/") != ref {
			return fmt.Errorf("the image %q must end with its digest, as @sha256:HEX, and any path must be absolute", text)
		}
	}
	return nil
}

// GetSnapshotLimit returns the size of the largest snapshot that the server takes.
func (h *Handlers) GetSnapshotLimit(context.Context, *allotv1.GetSnapshotLimitRequest) (*allotv1.GetSnapshotLimitResponse, error) {
	return &allotv1.GetSnapshotLimitResponse{Bytes: h.Settings.Load().SnapshotLimit}, nil
}

// UploadSnapshot stores one piece of a working directory's snapshot.
func (h *Handlers) UploadSnapshot(ctx context.Context, request *allotv1.UploadSnapshotRequest) (*allotv1.UploadSnapshotResponse, error) {
	digest, err := workdir.ParseDigest(request.Digest)
	switch limit := h.Settings.Load().SnapshotLimit; {
	case err != nil:
		return nil, rpc.WithCode(connect.CodeInvalidArgument, err)
	case request.Size > limit:
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "a snapshot of %s is over the server's snapshot_limit of %s", workdir.FormatSize(request.Size), workdir.FormatSize(limit))
	case request.Size <= 0 || request.Offset < 0 || request.Offset > request.Size-int64(len(request.Data)):
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "%d bytes at offset %d are not within a snapshot of %d", len(request.Data), request.Offset, request.Size)
	}
	upload := workdir.Upload{User: gate.RequestOf(ctx).Caller.Name, Digest: digest, Size: request.Size, Offset: request.Offset, Data: request.Data}
	received, err := h.Backend.Upload(ctx, upload)
	return &allotv1.UploadSnapshotResponse{Received: received}, err
}
