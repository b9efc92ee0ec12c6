package cli

import (
	"bytes"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/chart"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/protocol/report"
)

func newNodesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nodes [NAME...]",
		Short: "Show the nodes, and what runs on each GPU",
		Long: `Show the nodes, or those named; * in a name stands for anything.

On a terminal each GPU is a bar, divided among its tasks:
  ` + chart.Legend + `
A large cluster gets one line for each node. Elsewhere the output is a table.`,
		Example: `  allot nodes --watch
  allot nodes 'rack1-*'
  allot nodes --devices`,
	}
	devices := cmd.Flags().Bool("devices", false, "list each device in a table or, with --bars or --watch, give each a line")
	bars := cmd.Flags().Bool("bars", false, "draw bars even off a terminal; --bars=false prints the table")
	watch := cmd.Flags().BoolP("watch", "w", false, "keep the picture up to date or, off a terminal, print it again at each change")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, patterns []string) error {
		if !cmd.Flags().Changed("bars") {
			*bars = term.StdoutIsTerminal() && (*watch || !*devices)
		}
		show := func(out io.Writer, nodes []*allotv1.Node) error {
			switch {
			case *asJSON:
				return report.JSON(out, view.Map(nodes, view.NewNode))
			case *bars:
				return chart.Write(out, nodes, *devices)
			case *devices:
				return view.WriteDevices(out, view.Map(nodes, view.NewNode))
			default:
				return view.WriteNodes(out, view.Map(nodes, view.NewNode))
			}
		}
		list, err := api.ListNodes(cmd.Context(), &allotv1.ListNodesRequest{})
		if err != nil {
			return err
		}
		for _, pattern := range patterns {
			if !*watch && len(client.MatchNodes(list.GetNodes(), []string{pattern})) == 0 {
				return fmt.Errorf("no node is named %q", pattern)
			}
		}
		switch nodes := client.MatchNodes(list.GetNodes(), patterns); {
		case *watch && *bars && !*asJSON && term.StdoutTakesEscapes():
			return chart.ShowLive(nodes, *devices, client.PollNodes(cmd.Context(), api, patterns))
		case *watch:
			return printChanges(cmd, client.NodeList{Nodes: nodes}, client.PollNodes(cmd.Context(), api, patterns), show)
		case len(nodes) == 0 && !*asJSON:
			note(cmd, "there are no nodes; `allot worker` adds one")
			return nil
		default:
			if err := show(cmd.OutOrStdout(), nodes); err != nil || *asJSON {
				return err
			}
			return noteBookings(cmd, api, nodes...)
		}
	})
	return cmd
}

// printChanges prints each list of nodes with show, unless the text is the same as the last.
func printChanges(cmd *cobra.Command, first client.NodeList, lists <-chan client.NodeList, show func(io.Writer, []*allotv1.Node) error) error {
	var last []byte
	for l, away := first, false; ; l, away = <-lists, l.Err != nil {
		var text bytes.Buffer
		switch {
		case l.Refused():
			return l.Err
		case l.Err != nil && !away:
			note(cmd, "waiting for the server: %s", client.ErrorText(l.Err))
		case l.Err == nil:
			if err := show(&text, l.Nodes); err != nil {
				return err
			}
			if bytes.Equal(text.Bytes(), last) {
				continue
			}
			if _, err := cmd.OutOrStdout().Write(text.Bytes()); err != nil {
				return err
			}
			last = text.Bytes()
		}
	}
}
