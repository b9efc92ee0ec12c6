package view

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

func TestAGoneWorkerIsNotedWhereItsNodesStateHidesThat(t *testing.T) {
	nodes := []Node{
		{Name: "a", State: "draining", Connected: true},
		{Name: "b", State: "draining", Reason: "new fans"},
		{Name: "c", State: "away"},
		{Name: "d", State: "down"},
	}
	var out strings.Builder
	expect.OK(t, WriteNodes(&out, nodes))
	notes := strings.Split(strings.TrimSpace(out.String()), "\n")[1+len(nodes):]
	expect.Equal(t, "notes", notes, []string{"b is draining: new fans", "the worker of b is gone"})
}
