package cli

import (
	"context"
	"crypto/rand"
	"net/http"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/web"
)

type signInView struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

// linkPrinter prints a link to the dashboard at an address.
type linkPrinter func(scheme, host string, link *allotv1.CreateLinkResponse) error

func newDashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link that signs a browser in to the dashboard",
		Long: `Print a link that signs one browser in as you. It works once, within ten minutes.

For a server on this machine the link leads to 127.0.0.1, and else to the server's
own address. With --serve it leads to this command, which passes the dashboard on
until Ctrl-C, so that the browser need not trust the server's certificate.`,
		Example: `  allot dashboard
  allot dashboard --serve`,
		Args: takesNothing,
	}
	serve := cmd.Flags().Bool("serve", false, "serve the dashboard on this machine's loopback, until Ctrl-C")
	port := cmd.Flags().Uint16("port", 0, "serve on this `PORT`, not on any free one; implies --serve")
	asJSON := addJSONFlag(cmd)
	printLink := func(scheme, host string, link *allotv1.CreateLinkResponse) error {
		v := signInView{web.Link(scheme, host, link.GetSecret()), convert.TimeFromAPI(link.GetExpireTime())}
		return printResult(cmd, *asJSON, v, v.URL+"\n")
	}
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if *serve || *port != 0 {
			return relayDashboard(cmd, api, int(*port), printLink)
		}
		return linkToServer(cmd, api, printLink)
	})
	return cmd
}

func linkToServer(cmd *cobra.Command, api *client.Client, printLink linkPrinter) error {
	link, err := api.CreateLink(cmd.Context(), &allotv1.CreateLinkRequest{})
	if err != nil {
		return err
	}
	if link.GetLoopback() != "" {
		return printLink("http", link.GetLoopback(), link)
	}
	host, err := api.Leader(cmd.Context())
	if err != nil {
		return err
	}
	if link.GetOwnAuthority() {
		note(cmd, "a browser will warn of this server's certificate unless it trusts `allot token authority`; `allot dashboard --serve` needs no trust")
	}
	return printLink("https", host, link)
}

func relayDashboard(cmd *cobra.Command, api *client.Client, port int, printLink linkPrinter) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	listener, err := web.Listen(ctx, port)
	if err != nil {
		return err
	}
	defer listener.Close()
	key := rand.Text()
	link, err := api.CreateLink(ctx, &allotv1.CreateLinkRequest{RelayKey: key})
	if err != nil {
		return err
	}
	if err := printLink("http", listener.Addr().String(), link); err != nil {
		return err
	}
	note(cmd, "serving the dashboard until Ctrl-C")
	relay := &http.Server{Handler: web.Relay(api.Anonymous(), key), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = relay.Close() })
	if err := relay.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
