package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
)

// dial returns a client of the server that the environment names. It starts none.
func dial() (*client.Client, error) {
	address, err := client.Find()
	if err != nil {
		return nil, err
	}
	return client.New(address), nil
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

// withClient turns run into a command's RunE, and passes it a client of the user's server.
func withClient(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		api, err := dial()
		if err != nil {
			return err
		}
		return run(cmd, api, args)
	}
}
