package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/files/home"
)

func newUpCommand() *cobra.Command {
	cluster := newClusterFlags().worker().shared().server()
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a server with one worker on this machine, in the background",
		Long: `Start a server with one worker in the background, and return once the worker has
joined. Its state and its log are in ALLOT_HOME. With no flags, a cluster that has
died comes back with those that it had.`,
		Example: `  allot up
  allot up --declare gpu=4 --declare cpus=16 --config server.yaml`,
		Args: takesNothing,
		RunE: with(home.Default, func(cmd *cobra.Command, h home.Home, _ []string) error {
			var wanted *local.Flags
			if cluster.given() != "" {
				flags, err := cluster.parsed()
				if err != nil {
					return err
				}
				wanted = &flags
			}
			switch started, err := local.Up(cmd.Context(), h, wanted); {
			case err != nil:
				return err
			case started == nil:
				note(cmd, "already up in %s", h)
			case started.Restarted:
				warn(cmd, started.Warnings)
				note(cmd, "up again in %s with its last flags, as node %s", h, started.Node)
			default:
				warn(cmd, started.Warnings)
				note(cmd, "up in %s, as node %s", h, started.Node)
			}
			noteOtherServer(cmd, h)
			return nil
		}),
	}
	cmd.Flags().AddFlagSet(cluster.set)
	return cmd
}

// noteOtherServer warns if other commands will not use the server in h.
func noteOtherServer(cmd *cobra.Command, h home.Home) {
	switch address, err := client.Find(); {
	case err != nil:
		note(cmd, "warning: other commands will not find this server: %s", err)
	case address.Socket == h.Socket():
	case os.Getenv(client.ServerVariable) != "":
		note(cmd, "warning: other commands use %s=%s, not this server", client.ServerVariable, address)
	default:
		note(cmd, "warning: other commands use the saved login to %s, not this server, until `allot logout`", address)
	}
}
