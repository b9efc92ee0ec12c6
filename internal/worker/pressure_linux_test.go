package worker

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/headroom"
)

// The attempts are real, and the node's level is made up: a pod that is all but full.
func TestTheCulpritIsEndedBeforeTheKernelKillsThePod(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	cfg, err := config(t.Context(), c.dir)
	expect.OK(t, err)
	cfg.Log, cfg.Ephemeral = slog.New(slog.DiscardHandler), true
	folder := expect.Value((&folderPicker{stateDir: cfg.StateDir, name: cfg.Name}).lock(t.Context()))
	n := expect.Value(newNode(cfg, folder))
	expect.OK(t, n.open(t.Context()))
	defer func() { expect.OK(t, errors.Join(n.close(), folder.unlock(true))) }()
	n.join(&wire.Welcome{Lease: durationpb.New(time.Hour), LogLimit: 1 << 20}, "")

	holding := func(id int64, mib int, asked int64) *wire.Order {
		order := c.order(id, fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 | { head -c 1 > full-%d; sleep 600; }", mib, id))
		order.Launch.Devices, order.Launch.Limits = nil, &wire.Limits{MemoryMib: asked}
		return order
	}
	n.receive(&wire.ServerMessage{Orders: []*wire.Order{holding(1, 60, 100), holding(2, 30, 0)}})
	expect.Eventually(t, "both hold their memory", func() bool { return c.read("full-1") != "" && c.read("full-2") != "" })

	p := &pressure{fitness: n.fitness}
	var results []*wire.Result
	expect.Eventually(t, "an attempt ends", func() bool {
		p.relieveMemory(headroom.Memory{Level: headroom.Level{Used: 98 << 20, Limit: 100 << 20}, Fatal: true})
		n.mu.Lock()
		defer n.mu.Unlock()
		results = n.reconciler.Next(n.readSpool).GetResults()
		return len(results) > 0
	})
	if got := results[0]; got.Attempt != 2 || got.Ending != wire.Ending_ENDING_OVER_LIMIT || !strings.Contains(got.Note, "running out of its 100Mi") {
		t.Errorf("got %v", results)
	}
}
