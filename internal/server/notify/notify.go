// Package notify sends users the notices that the store holds for them, by mail and to webhooks.
//
// It works beside the loop, which only stores a notice. Each recipient's notices go one at a time and in
// order, so a destination that is down holds up nobody else. A notice is removed once it has been accepted,
// so a crash just then sends it twice.
package notify

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const (
	// noticeLife is how long after the event a notice that cannot be sent is given up.
	noticeLife = 3 * 24 * time.Hour
	// sendTimeout bounds one try.
	sendTimeout = 30 * time.Second
	// maxPause is the longest pause between two tries.
	maxPause = time.Minute
)

// errRejected is wrapped by the error of a destination that works, but will never take this message.
var errRejected = errors.New("the message was rejected")

// Sender sends notices for one term.
type Sender struct {
	Store    *store.Store
	Settings func() config.Notify // as they are now
	Log      *slog.Logger
}

// Run sends notices, including those that earlier terms have left, until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	var serving sync.WaitGroup
	defer serving.Wait()
	signals := map[store.Recipient]pace.Signal{}
	for ctx.Err() == nil {
		recipients, err := rpc.View(ctx, s.Store, store.Reader.Recipients)
		for _, to := range recipients {
			if signals[to] == nil {
				signal := pace.NewSignal()
				signals[to] = signal
				serving.Go(func() { s.serve(ctx, to, signal) })
			}
			signals[to].Raise()
		}
		if err == nil {
			await(ctx, s.Store.Noticed())
		}
		pace.Sleep(ctx, 100*time.Millisecond) // so that many commits cost one query
	}
}

func await(ctx context.Context, signal pace.Signal) {
	select {
	case <-signal:
	case <-ctx.Done():
	}
}

// serve sends one recipient's notices until ctx ends. owed is raised when there may be new ones.
func (s *Sender) serve(ctx context.Context, to store.Recipient, owed pace.Signal) {
	backoff, failing := pace.Backoff{First: time.Second, Max: maxPause}, false
	for ctx.Err() == nil {
		err := s.sendOldest(ctx, to)
		if none := errors.Is(err, store.ErrNotFound); err == nil || none {
			failing = false
			backoff.Reset()
			if none {
				await(ctx, owed)
			}
			continue
		}
		if !failing && ctx.Err() == nil {
			s.Log.Warn("cannot send a message, and will keep trying", "user", to.User, "by", to.Channel, "error", err)
		}
		failing = true
		backoff.Wait(ctx)
	}
}

// sendOldest sends or gives up a recipient's first notice. It returns store.ErrNotFound if there is none.
func (s *Sender) sendOldest(ctx context.Context, to store.Recipient) error {
	var notice store.Notice
	if err := s.Store.View(ctx, func(r store.Reader) (err error) {
		notice, err = r.OldestNotice(to)
		return err
	}); err != nil {
		return err
	}
	send := route(s.Settings(), to)
	if send == nil {
		return s.Store.RemoveNotices(to, notice.At().Add(noticeLife))
	}
	if err := s.Store.Err(); err != nil { // a successor may be sending it
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	switch err := send(ctx, &notice); {
	case errors.Is(err, errRejected):
		s.Log.Warn("a message is given up", "job", notice.Job, "user", to.User, "by", to.Channel, "error", err)
	case err != nil && time.Since(notice.At()) > noticeLife:
		s.Log.Warn("messages that are three days old are given up", "user", to.User, "by", to.Channel, "error", err)
		return s.Store.RemoveNotices(to, time.Now().Add(-noticeLife))
	case err != nil:
		return err
	}
	return s.Store.RemoveNotice(to, &notice)
}

// route returns what sends a notice to a recipient, or nil if the settings give them no destination.
func route(settings config.Notify, to store.Recipient) func(context.Context, *store.Notice) error {
	switch destinations := settings.Of(to.User); {
	case to.Channel == store.Mail && destinations.Mail != "":
		return func(ctx context.Context, notice *store.Notice) error {
			return sendMail(ctx, settings.Mail, destinations.Mail, compose(notice, to.User, true))
		}
	case to.Channel == store.Webhook && destinations.Webhook != "":
		private := destinations.Webhook != settings.Webhook
		return func(ctx context.Context, notice *store.Notice) error {
			return post(ctx, destinations.Webhook, compose(notice, to.User, private))
		}
	}
	return nil
}
