package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

func newTokenCommand() *cobra.Command {
	return newParentCommand("token", "Give users and workers access, and take it back",
		newTokenCreateCommand(), newTokenListCommand(), newTokenRevokeCommand(), newTokenAuthorityCommand())
}

type tokenView struct {
	ID      string    `json:"id"`
	Kind    string    `json:"kind"`
	User    string    `json:"user,omitempty"`
	State   string    `json:"state"`
	Note    string    `json:"note,omitempty"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Revoked time.Time `json:"revoked,omitzero"`
	Token   string    `json:"token,omitempty"`
}

func viewToken(token *allotv1.Token) tokenView {
	v := tokenView{
		ID:      token.GetId(),
		Kind:    strings.ToLower(strings.TrimPrefix(token.GetKind().String(), "TOKEN_KIND_")),
		User:    token.GetUser(),
		State:   "active",
		Note:    token.GetNote(),
		Created: convert.TimeFromAPI(token.GetCreateTime()),
		Expires: convert.TimeFromAPI(token.GetExpireTime()),
		Revoked: convert.TimeFromAPI(token.GetRevokeTime()),
	}
	switch {
	case !v.Revoked.IsZero():
		v.State = "revoked"
	case !v.Expires.IsZero() && time.Now().After(v.Expires):
		v.State = "expired"
	}
	return v
}

func newTokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create (--user NAME [--admin] | --worker | --metrics)",
		Short: "Make a token, and print it",
		Long: `Make a token and print it, which nothing can do again: the server keeps only a
hash. With ALLOT_SERVER, it is all that its holder needs.`,
		Example: `  allot token create --user u1 --expires 90d
  allot token create --worker --note "rack 2"`,
		Args: takesNothing,
	}
	var request allotv1.CreateTokenRequest
	cmd.Flags().StringVar(&request.User, "user", "", "for the user of this `name`, whom its tasks run as")
	admin := cmd.Flags().Bool("admin", false, "make the user an administrator")
	worker := cmd.Flags().Bool("worker", false, "for workers, which can only join")
	metrics := cmd.Flags().Bool("metrics", false, "for Prometheus, which can only read /metrics")
	expires := cmd.Flags().String("expires", "never", "how long it lasts, as a `time` such as 12h or 90d")
	cmd.Flags().StringVar(&request.Note, "note", "", "a line of `text` for the list of tokens")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request.User = strings.TrimSpace(request.User)
		switch {
		case (*worker || *metrics) == (request.User != ""), *worker && *metrics, *admin && request.User == "":
			return usageError(cmd, errors.New("give either --user NAME, with or without --admin, or --worker, or --metrics"))
		case *metrics:
			request.Kind = allotv1.TokenKind_TOKEN_KIND_METRICS
		case *worker:
			request.Kind = allotv1.TokenKind_TOKEN_KIND_WORKER
		case *admin:
			request.Kind = allotv1.TokenKind_TOKEN_KIND_ADMIN
		default:
			request.Kind = allotv1.TokenKind_TOKEN_KIND_USER
		}
		if !strings.EqualFold(*expires, "never") {
			lifetime, err := job.ParseDuration(*expires)
			if err != nil {
				return fmt.Errorf("--expires: %w", err)
			}
			request.Lifetime = durationpb.New(lifetime)
		}
		api, err := client.Dial()
		if err != nil {
			return err
		}
		created, err := api.CreateToken(cmd.Context(), &request)
		if err != nil {
			return err
		}
		v := viewToken(created.GetToken())
		v.Token = created.GetText()
		return printResult(cmd, *asJSON, v, v.Token+"\n")
	}
	return cmd
}

func newTokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the tokens, without their secrets", Args: takesNothing}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		list, err := api.ListTokens(cmd.Context(), &allotv1.ListTokensRequest{})
		if err != nil {
			return err
		}
		tokens := view.Map(list.GetTokens(), viewToken)
		switch {
		case *asJSON:
			return printJSON(cmd, tokens)
		case len(tokens) == 0:
			note(cmd, "there are no tokens")
			return nil
		}
		table := report.NewTable(cmd.OutOrStdout(), "ID", "KIND", "USER", "STATE", "CREATED", "EXPIRES", "NOTE")
		for _, t := range tokens {
			expires := "never"
			if !t.Expires.IsZero() {
				expires = t.Expires.Local().Format(time.DateTime)
			}
			table.Row(t.ID, t.Kind, cmp.Or(t.User, "-"), t.State, t.Created.Local().Format(time.DateTime), expires, t.Note)
		}
		return table.Flush()
	})
	return cmd
}

func newTokenRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke ID...",
		Short: "End tokens at once",
		Long: `End tokens at once, with their open streams and their workers' sessions. Jobs that
they submitted go on. ID is in the list of tokens, and in the token between its
underscores; a whole token will do too.`,
		Args: takes("a token, by its id in `allot token list`", math.MaxInt),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, args []string) error {
		revoked := []tokenView{}
		var failures []error
		for i, id := range args {
			if token, err := auth.ParseToken(id); err == nil {
				id = string(token.ID)
			}
			answer, err := api.RevokeToken(cmd.Context(), &allotv1.RevokeTokenRequest{Id: strings.ToLower(strings.TrimSpace(id))})
			if err != nil {
				// The message does not repeat the argument, which may be most of a token.
				failures = append(failures, fmt.Errorf("argument %d: %s", i+1, client.ErrorText(err)))
				continue
			}
			revoked = append(revoked, viewToken(answer.GetToken()))
		}
		if *asJSON {
			failures = append(failures, printJSON(cmd, revoked))
		}
		return errors.Join(failures...)
	})
	return cmd
}

func newTokenAuthorityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "authority",
		Short:   "Print the certificate that tokens pin, for curl and other clients",
		Example: "  allot token authority > allot-ca.pem",
		Args:    takesNothing,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		authority, err := api.GetAuthority(cmd.Context(), &allotv1.GetAuthorityRequest{})
		if err != nil {
			return err
		}
		certificate := authority.GetCertificate()
		return printResult(cmd, *asJSON, map[string]string{"certificate": certificate, "name": authority.GetName()}, certificate)
	})
	return cmd
}
