package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/compat/spark/member"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/worker/supervise"
)

func newSparkMemberCommand() *cobra.Command {
	return &cobra.Command{
		Use:                spark.MemberCommand + " KIND [ARG...]",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			inside := supervise.FindSupervisor()
			id, err := strconv.ParseInt(os.Getenv("ALLOT_JOB"), 10, 64)
			if inside == nil || err != nil {
				return member.ErrNoJob
			}
			code, err := member.Run(cmd.Context(), args[0], args[1:], ownGang{client.New(client.Address{Inside: inside}), id})
			if err != nil || code == 0 {
				return err
			}
			return exit.Code(code)
		},
	}
}

// ownGang is the job in which this process runs, reached through its supervisor.
type ownGang struct {
	api *client.Client
	job int64
}

func (g ownGang) Roles(ctx context.Context) ([]job.Role, error) {
	found, err := g.api.GetJob(ctx, &allotv1.GetJobRequest{Job: g.job})
	if err != nil {
		return nil, err
	}
	spec, err := convert.SpecFromAPI(found.GetSpec())
	if err != nil {
		return nil, err
	}
	return spec.Stages[0].Roles, nil
}

func (g ownGang) Resize(ctx context.Context, role job.Role, add bool, tasks int, release []int) error {
	request := &allotv1.ResizeJobRequest{Job: g.job, Role: role.Name, Tasks: int32(tasks), Release: convert.Numbers[int32](release)}
	if add {
		request.Add = convert.RoleToAPI(role)
	}
	_, err := g.api.ResizeJob(ctx, request)
	if answer, ok := errors.AsType[*connect.Error](err); ok && connect.IsWireError(err) {
		if code := answer.Code(); code == connect.CodeInvalidArgument || code == connect.CodeFailedPrecondition || code == connect.CodePermissionDenied {
			return fmt.Errorf("%w: %s", member.ErrRefused, answer.Message())
		}
	}
	return err
}
