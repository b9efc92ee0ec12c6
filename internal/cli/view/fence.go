package view

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/protocol/report"
)

// maxUnfenced is how many nodes or attempts a line about fences names.
const maxUnfenced = 3

// noteMissingFences prints a line for each reason why some of the nodes have no fence.
func noteMissingFences(out io.Writer, nodes []Node) {
	noteLacks(out, "on", nodes, func(n Node) (name, lack string) { return n.Name, n.Fence.Lack })
}

func noteLacks[T any](out io.Writer, preposition string, all []T, read func(T) (name, lack string)) {
	names := map[string][]string{}
	for _, one := range all {
		if name, lack := read(one); lack != "" {
			names[lack] = append(names[lack], name)
		}
	}
	for _, lack := range slices.Sorted(maps.Keys(names)) {
		who := strings.Join(names[lack][:min(len(names[lack]), maxUnfenced)], ", ")
		if more := len(names[lack]) - maxUnfenced; more > 0 {
			who += fmt.Sprintf(" and %d more", more)
		}
		fmt.Fprintln(out, report.Text(fmt.Sprintf("no fence %s %s, so other GPUs are only watched: %s", preposition, who, lack)))
	}
}
