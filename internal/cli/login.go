package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/protocol/auth"
)

const maxTokenInput = 1 << 20

func newLoginCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "login [SERVER]",
		Short: "Check a token, and save it with its server's address",
		Long: `Check a token with its server, and save both for later commands, in a file that
only you can read. SERVER is ALLOT_SERVER unless given. The token comes from
ALLOT_TOKEN, or else from stdin or a prompt; never from the command line, which
other users can see.`,
		Example: `  allot login https://head:7420
  allot login https://a:7420,https://b:7420 < token.txt`,
		Args: takesAtMost(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			server := os.Getenv(client.ServerVariable)
			if len(args) > 0 {
				server = args[0]
			}
			if strings.TrimSpace(server) == "" {
				return usageError(cmd, errors.New("name the server, as https://HOST:PORT"))
			}
			address, err := client.ParseAddress(server)
			if err != nil {
				return usageError(cmd, fmt.Errorf("the server: %w", err))
			}
			address.Token, err = readToken(cmd)
			if err != nil {
				return err
			}
			who, err := client.New(address).GetServer(cmd.Context(), &allotv1.GetServerRequest{})
			if err != nil {
				return err
			}
			path, err := client.SaveLogin(address)
			if err != nil {
				return err
			}
			role := ""
			if who.GetAdmin() {
				role = ", an administrator"
			}
			note(cmd, "logged in to %s as %s%s; saved in %s", address, who.GetUser(), role, path)
			if found, err := client.Find(); err == nil && found.String() != address.String() {
				note(cmd, "warning: commands use %s=%s while that is set", client.ServerVariable, found)
			}
			return nil
		},
	}
}

func readToken(cmd *cobra.Command) (*auth.Token, error) {
	if given := auth.Secret(auth.TokenVariable); strings.TrimSpace(given) != "" {
		token, err := auth.ParseToken(given)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", auth.TokenVariable, err)
		}
		return token, nil
	}
	var text []byte
	var err error
	if term.StdinIsTerminal() {
		text, err = term.ReadSecret(cmd.ErrOrStderr(), "token: ")
	} else {
		text, err = textfile.Decode(os.Stdin, "stdin", maxTokenInput)
	}
	switch {
	case err != nil:
		return nil, err
	case strings.TrimSpace(string(text)) == "":
		return nil, errors.New("no token was given: an administrator makes one with `allot token create --user NAME`")
	}
	return auth.ParseToken(string(text))
}
