package server

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/store"
)

// This file is the loop's side of the engine and of workers' sessions.

// engineStore is the loop as an engine.Store.
type engineStore struct{ *loop }

func (s engineStore) Save(ready *state.Ready) error { return s.save(ready) }

func (s engineStore) JobByKey(user, key string) (job.ID, error) {
	id, err := s.store.JobByKey(user, key)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	}
	return id, err
}

// join gives a node to a session, and returns the session that it replaces, if any.
func (l *loop) join(s *session, join *wire.Join) (*session, error) {
	old, err := l.leader.Join(s.Session, join)
	if err != nil {
		return nil, err
	}
	l.drainIfRetiring(s.Node)
	node, _ := l.core.Node(s.Node)
	l.log.Info("node joined", "node", s.Node, "offers", node.Capacity.Vector().String())
	if old == nil {
		return nil, nil
	}
	return old.Transport.(*session), nil
}

func (l *loop) leave(s *session, cause error) {
	if l.leader.Leave(s.Session, s.lastHeard.Round(0)) {
		if errors.Is(cause, io.EOF) || errors.Is(cause, context.Canceled) {
			cause = errors.New("the connection was closed")
		}
		l.log.Info("node disconnected", "node", s.Node, "reason", cause)
	}
}

// reconfigure applies new settings. A worker learns its lease and its log limit
// as it joins, so one that has old ones is made to join again.
func (l *loop) reconfigure(settings config.Server) {
	l.core.Reconfigure(settings.Sched)
	l.workload.configure(&settings)
	for _, transport := range l.leader.Transports() {
		if s := transport.(*session); s.lease != settings.Sched.Lease || s.output.logs.Limit != settings.LogLimit {
			s.Close(errorf(connect.CodeUnavailable, "the server's settings have changed"))
		}
	}
}
