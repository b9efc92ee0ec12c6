package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

func newQueueCommand() *cobra.Command {
	return newParentCommand("queue", "Check a file of queues", newQueueCheckCommand())
}

func newQueueCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Show what each queue in a file would get, and what looks wrong",
		Long: `Show what each queue in a file would get, and what looks wrong.

FILE is a capacity-scheduler.xml, a server file or a queue file. Without
--cluster the amounts are those of the running server's nodes, if there is one.`,
		Example: "  allot queue check capacity-scheduler.xml --cluster cpus=256,memory=1Ti,gpu=32",
		Args:    takes("the file to check", 1),
	}
	asJSON := addJSONFlag(cmd)
	cluster := cmd.Flags().StringSlice("cluster", nil, "what the partition holds, as `NAME=AMOUNT,...`")
	partition := cmd.Flags().String("partition", "", "divide this `partition`, not the nodes that name none")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		queues, err := config.LoadQueues(args[0])
		if err != nil {
			return err
		}
		var total resource.Vector
		if cmd.Flags().Changed("cluster") {
			total, err = parseCluster(*cluster)
			if err != nil {
				return fmt.Errorf("--cluster: %w", err)
			}
		} else {
			total, err = liveTotal(cmd.Context(), *partition)
			if err != nil {
				note(cmd, "%s; give --cluster to see amounts", client.ErrorText(err))
			}
		}
		check := view.NewQueueCheck(queues, *partition, total)
		if *asJSON {
			return printJSON(cmd, check.ForJSON())
		}
		err = check.WriteText(cmd.OutOrStdout())
		warn(cmd, view.Map(check.Warnings, report.Text))
		return err
	}
	return cmd
}

func parseCluster(items []string) (resource.Vector, error) {
	total := resource.Vector{}
	for _, item := range items {
		written, value, _ := strings.Cut(item, "=")
		name, err := queue.ParseResource(written)
		if err != nil {
			return nil, err
		}
		amount, err := queue.ParseTerm(name, value)
		if err == nil && strings.EqualFold(strings.TrimSpace(written), string(resource.Memory)) {
			_, err = resource.ParseMiB(value) // memory needs a unit; only memory-mb has one in its name
		}
		if _, repeated := total[name]; err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		} else if repeated || amount.Kind != queue.Absolute {
			return nil, fmt.Errorf("give %s once, as an amount", name)
		}
		total[name] = amount.Value
	}
	if len(total) == 0 {
		return nil, errors.New("write, for example, cpus=256,memory=1Ti,gpu=32")
	}
	return total, nil
}

// liveTotal returns what a partition of the running server holds.
func liveTotal(ctx context.Context, partition string) (resource.Vector, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	api, err := client.Dial()
	if err != nil {
		return nil, err
	}
	response, err := api.ListQueues(ctx, &allotv1.ListQueuesRequest{})
	if errors.Is(err, client.ErrNoServer) {
		return nil, client.ErrNoServer
	} else if err != nil {
		return nil, err
	}
	total := resource.Vector{}
	for _, q := range response.GetQueues() {
		if q.GetPath() != queue.RootName || q.GetPartition() != partition {
			continue
		}
		for name, amount := range q.GetLimit() {
			if name != string(resource.Memory) {
				amount *= float64(resource.One)
			}
			total.Add(resource.Name(name), resource.Amount(amount+0.5))
		}
	}
	if len(total) == 0 {
		return nil, errors.New("the server has no nodes in this partition")
	}
	return total, nil
}
