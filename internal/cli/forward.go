package cli

import (
	"errors"
	"net"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/follow"
)

// forwardView is where a forwarded port can be reached.
type forwardView struct {
	Address string `json:"address"`
	Port    int    `json:"port"`
}

func newForwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward JOB[.TASK] [LOCAL:]PORT",
		Short: "Reach a task's port from this machine",
		Long: `Wait for the task to run, listen on 127.0.0.1, and print the address. Connections go
to PORT on the loopback of the task's host, until the job ends or Ctrl-C. The
local port is LOCAL, or else PORT if that is free, or else any.`,
		Example: `  allot forward last 8888
  allot forward 12.0 7000:6006`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return usageError(cmd, errors.New("name the task's port after the job"))
			}
			return takesJobs(2)(cmd, args)
		},
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ports, err := follow.ParsePorts(args[1])
		if err != nil {
			return err
		}
		api, target, err := client.DialRef(cmd.Context(), args)
		if err != nil {
			return err
		}
		return follow.Forward(cmd.Context(), api, target, ports, func(address *net.TCPAddr) error {
			return printResult(cmd, *asJSON, forwardView{address.String(), address.Port}, address.String()+"\n")
		})
	}
	return cmd
}
