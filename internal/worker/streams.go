package worker

import (
	"context"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
)

// relay connects a tunnel to the supervisor of its attempt. If the attempt is not running, relay only
// closes the tunnel: its order may be on the way, and the client tries again.
func (n *node) relay(t *tunnel.Tunnel, opening *wire.Opening) {
	defer t.Close()
	attempt := job.AttemptID(opening.GetStream().GetAttempt())
	n.mu.Lock()
	s := n.supervisors.byAttempt[attempt]
	runs := s != nil && s.running == attempt
	n.mu.Unlock()
	if !runs {
		return
	}
	if link, err := n.folder.Dial(context.Background(), s.id, opening); err == nil {
		duplex.Splice(t, link)
	}
}
