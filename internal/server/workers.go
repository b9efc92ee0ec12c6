package server

import (
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/convert"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/wire"
)

// This file is the loop's side of workers' sessions.

// join gives a node to a session, and returns the session that it replaces, if any.
func (l *loop) join(s *session, node sched.NodeSpec, report sched.Report) (*session, error) {
	old := l.sessions[s.node]
	if old != nil && old.ledger != s.ledger {
		return nil, errorf(connect.CodeAlreadyExists, "another worker is connected as node %s: give this one a different --node-name", s.node)
	}
	if err := l.core.Join(node, report); err != nil {
		return nil, refusal(err)
	}
	if old != nil {
		old.close(errorf(connect.CodeAborted, "node %s has connected again", s.node))
	}
	l.sessions[s.node] = s
	l.log.Info("node joined", "node", s.node, "offers", node.Capacity.Vector().String())
	return old, nil
}

func (l *loop) leave(s *session, lastHeard time.Time, cause error) {
	if l.sessions[s.node] == s {
		delete(l.sessions, s.node)
		l.core.Disconnect(s.node, lastHeard.Round(0))
		l.log.Info("node disconnected", "node", s.node, "cause", cause)
	}
}

// hear applies all of a worker's message but its output.
func (l *loop) hear(s *session, message *wire.WorkerMessage) {
	for _, port := range message.Ports {
		l.core.SetPort(s.node, job.AttemptID(port.Attempt), int(port.Port))
	}
	for _, call := range message.Calls {
		if call.Withdrawn {
			l.core.Withdraw(s.node, job.AttemptID(call.Attempt), int(call.Call))
		} else {
			l.core.Arrive(s.node, job.AttemptID(call.Attempt), int(call.Call), call.Value)
		}
	}
	for _, result := range message.Results {
		l.core.Finish(s.node, job.AttemptID(result.Attempt), resultFromWire(result))
		mail := l.mailFor(s)
		mail.acknowledged = append(mail.acknowledged, result.Attempt)
	}
}

func resultFromWire(message *wire.Result) sched.Result {
	result := sched.Result{Note: message.Note, Ended: convert.TimeFromAPI(message.EndTime)}
	if message.ExitCode != nil {
		result.ExitCode = new(int(*message.ExitCode))
	}
	switch message.Ending {
	case wire.Ending_ENDING_EXITED:
		result.Ending = sched.Exited
	case wire.Ending_ENDING_STOPPED:
		result.Ending = sched.Stopped
	case wire.Ending_ENDING_TIMED_OUT:
		result.Ending = sched.TimedOut
	default:
		result.Ending = sched.Abandoned
	}
	return result
}

// deliver gives each session its part of a batch that has been stored.
func (l *loop) deliver(ready *sched.Ready) {
	for _, order := range ready.Orders {
		if s := l.sessions[order.Attempt.Node]; s != nil {
			mail := l.mailFor(s)
			mail.orders = append(mail.orders, order)
		}
	}
	for _, answer := range ready.Answers {
		if s := l.sessions[answer.Node]; s != nil {
			mail := l.mailFor(s)
			mail.answers = append(mail.answers, answer)
		}
	}
	for s, mail := range l.mail {
		if !s.outbox.add(mail) {
			s.close(errorf(connect.CodeResourceExhausted, "the worker does not read what it is sent"))
		}
	}
	clear(l.mail)
}

func (l *loop) mailFor(s *session) *parcel {
	if l.mail[s] == nil {
		l.mail[s] = new(parcel)
	}
	return l.mail[s]
}

// reconfigure applies new settings. A worker learns its lease and its log limit
// as it joins, so one that has old ones is made to join again.
func (l *loop) reconfigure(settings config.Server) {
	l.core.Reconfigure(settings.Sched)
	for _, s := range l.sessions {
		if s.lease != settings.Sched.Lease || s.output.logs.Limit != settings.LogLimit {
			s.close(errorf(connect.CodeUnavailable, "the server's settings have changed"))
		}
	}
}
