package cli

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/protocol/report"
)

const (
	// completionTime is how long a press of Tab waits for the server.
	completionTime = 2 * time.Second
	completedJobs  = 50
)

// addCompletions has the shell ask the server for the first argument of each command
// whose usage names a JOB or a node, and for the value of each --queue.
func addCompletions(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
	var first cobra.CompletionFunc
	switch {
	case strings.Contains(cmd.Use, " JOB"):
		first = fromServer(ownJobs)
	case strings.HasSuffix(cmd.Use, " NAME") && cmd.Parent().Name() == "node":
		first = fromServer(nodeNames)
	}
	if first != nil {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 && !strings.HasSuffix(cmd.Use, "...") {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return first(cmd, args, typed)
		}
	}
	if cmd.Flags().Lookup("queue") != nil {
		_ = cmd.RegisterFlagCompletionFunc("queue", fromServer(leafQueues))
	}
}

// fromServer returns a completion function that gets its words from list. It starts no server, and
// offers nothing if none answers.
func fromServer(list func(context.Context, *client.Client) []cobra.Completion) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (words []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
		defer cancel()
		if api, err := client.Dial(); err == nil {
			words = list(ctx, api)
		}
		return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

func ownJobs(ctx context.Context, api *client.Client) []cobra.Completion {
	list, _ := api.ListJobs(ctx, &allotv1.ListJobsRequest{Mine: true, IncludeEnded: true, Limit: completedJobs})
	return view.Map(list.GetJobs(), func(j *allotv1.Job) cobra.Completion {
		v := view.NewJob(j)
		return cobra.CompletionWithDesc(strconv.FormatInt(v.ID, 10), v.Status()+", "+report.Text(view.Shorten(v.Name, view.MaxListedName)))
	})
}

func nodeNames(ctx context.Context, api *client.Client) []cobra.Completion {
	list, _ := api.ListNodes(ctx, &allotv1.ListNodesRequest{})
	return view.Map(list.GetNodes(), func(n *allotv1.Node) cobra.Completion {
		return cobra.CompletionWithDesc(report.Text(n.GetName()), n.GetState())
	})
}

func leafQueues(ctx context.Context, api *client.Client) (paths []cobra.Completion) {
	list, _ := api.ListQueues(ctx, &allotv1.ListQueuesRequest{})
	seen := map[string]bool{} // a queue is listed once for each partition
	for _, q := range list.GetQueues() {
		if path := view.BelowRoot(q.GetPath()); q.GetLeaf() && !seen[path] {
			seen[path], paths = true, append(paths, report.Text(path))
		}
	}
	return paths
}
