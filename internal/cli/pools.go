package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

type poolView struct {
	Name       string                   `json:"name"`
	Engine     string                   `json:"engine"`
	Partition  string                   `json:"partition"`
	State      string                   `json:"state"`
	Reason     string                   `json:"reason"`
	RetryAt    time.Time                `json:"retry_at,omitzero"`
	MaxWorkers int32                    `json:"max_workers"`
	Worker     map[string]report.Amount `json:"worker"`
	Workers    []poolWorkerView         `json:"workers"`

	size string
}

type poolWorkerView struct {
	Name     string    `json:"name"`
	State    string    `json:"state"`
	Reason   string    `json:"reason"`
	Attempts int32     `json:"attempts"`
	Asked    time.Time `json:"asked,omitzero"`
}

func newPoolsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pools",
		Short:   "List the pools, their borrowed workers, and what their engines say",
		Example: "  allot pools --workers",
		Args:    takesNothing,
	}
	workers := cmd.Flags().Bool("workers", false, "list each borrowed worker")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		list, err := api.ListPools(cmd.Context(), &allotv1.ListPoolsRequest{})
		if err != nil {
			return err
		}
		switch pools := view.Map(list.GetPools(), viewPool); {
		case *asJSON:
			return printJSON(cmd, pools)
		case len(pools) == 0:
			note(cmd, "there are no pools; the server file's pools key adds them")
			return nil
		case *workers:
			return listPoolWorkers(cmd.OutOrStdout(), pools)
		default:
			return listPools(cmd.OutOrStdout(), pools)
		}
	})
	return cmd
}

func viewPool(p *allotv1.Pool) poolView {
	v := poolView{
		Name: p.GetName(), Engine: p.GetEngine(), Partition: p.GetPartition(), State: p.GetState(), Reason: p.GetReason(),
		RetryAt: convert.TimeFromAPI(p.GetRetryTime()), MaxWorkers: p.GetMaxWorkers(), Worker: map[string]report.Amount{},
		Workers: view.Map(p.GetWorkers(), func(w *allotv1.PoolWorker) poolWorkerView {
			return poolWorkerView{w.GetName(), w.GetState(), w.GetReason(), w.GetAttempts(), convert.TimeFromAPI(w.GetAskTime())}
		}),
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(p.GetWorker())) {
		amount := view.AmountOf(p.GetWorker()[name])
		if name == string(resource.Memory) {
			v.Worker["memory_mib"], parts = report.Amount(amount), append(parts, name+"="+resource.MiB(amount.Wholes()).String())
		} else {
			v.Worker[name], parts = report.Amount(amount), append(parts, name+"="+amount.String())
		}
	}
	v.size = strings.Join(parts, ",")
	return v
}

// count returns how many of p's workers are in one of states.
func (p poolView) count(states ...pool.WorkerState) string {
	others := func(w poolWorkerView) bool { return !slices.Contains(states, pool.WorkerState(w.State)) }
	return strconv.Itoa(len(slices.DeleteFunc(slices.Clone(p.Workers), others)))
}

func listPools(out io.Writer, pools []poolView) error {
	table := report.NewTable(out, "POOL", "ENGINE", "PARTITION", "STATE", "JOINED", "COMING", "RETURNING", "MAX", "WORKER")
	for _, p := range pools {
		table.Row(p.Name, p.Engine, cmp.Or(p.Partition, "-"), p.State, p.count(pool.WorkerIdle, pool.WorkerBusy, pool.WorkerAway),
			p.count(pool.WorkerPending, pool.WorkerStarting), p.count(pool.WorkerReturning), strconv.Itoa(int(p.MaxWorkers)), cmp.Or(p.size, "-"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, p := range pools {
		retry := ""
		if left := time.Until(p.RetryAt).Round(time.Second); left > 0 {
			retry = fmt.Sprintf(" (next try in %s)", left)
		}
		if p.Reason != "" {
			fmt.Fprintf(out, "%s is %s: %s%s\n", p.Name, p.State, report.Text(p.Reason), retry)
		}
	}
	return nil
}

func listPoolWorkers(out io.Writer, pools []poolView) error {
	table := report.NewTable(out, "POOL", "NODE", "STATE", "TASKS", "REASON")
	for _, p := range pools {
		for _, w := range p.Workers {
			table.Row(p.Name, w.Name, w.State, strconv.Itoa(int(w.Attempts)), w.Reason)
		}
	}
	return table.Flush()
}
