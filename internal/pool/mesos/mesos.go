// Package mesos provisions workers from Apache Mesos, as a framework on the v1
// scheduler HTTP API. Each worker is one long-lived Mesos task.
package mesos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/pool"
)

const (
	reconcileAllEvery = 15 * time.Minute

	// earlyOfferWait is how long an offer is kept if it comes while no worker waits. That gives
	// the pool time to look at work that came just before it.
	earlyOfferWait = 500 * time.Millisecond

	maxSecretBytes = 64 << 10
)

// Engine is one pool's framework. It stays subscribed in the background, since
// offers and updates come unasked.
type Engine struct {
	settings  Settings
	host      pool.Host
	transport *http.Transport

	wake     pace.Signal   // the framework has calls to make
	tried    chan struct{} // closed once the first subscription has come about or failed
	setTried func()
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu        sync.Mutex
	framework *framework
	current   *subscription // nil while there is none
	fault     error         // why there is no subscription
	listed    []pool.Status // the workers as they were when the host was last told of a change
}

var (
	_ pool.Engine  = (*Engine)(nil)
	_ pool.Retirer = (*Engine)(nil)
)

// New returns an engine that subscribes in the background, under the framework id in the host's Storage
// if there is one.
func New(settings Settings, host pool.Host) (*Engine, error) {
	var err error
	if settings.User == "" {
		var self unixuser.User
		self, err = unixuser.Self()
		settings.User = self.Name
	}
	if err == nil && settings.AllotPath == "" {
		settings.AllotPath, err = os.Executable()
	}
	if err != nil {
		return nil, err
	}
	f, err := newFramework(settings, "allot-"+host.Cluster+"-"+host.Pool, host.Storage.Load())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	e := &Engine{
		settings: settings, host: host, transport: http.DefaultTransport.(*http.Transport).Clone(), framework: f,
		wake: pace.NewSignal(), tried: make(chan struct{}), cancel: cancel,
	}
	e.setTried = sync.OnceFunc(func() { close(e.tried) })
	e.running.Go(func() { e.run(ctx) })
	return e, nil
}

// Start has the worker wait for an offer that holds it.
func (e *Engine) Start(ctx context.Context, worker pool.Worker) error {
	defer e.wake.Raise()
	return e.whileSubscribed(ctx, func() { e.framework.start(&request{Worker: worker}) })
}

// Stop has the worker's task killed. A call that is lost is made again by the next Stop.
func (e *Engine) Stop(_ context.Context, name string) error {
	defer e.wake.Raise()
	e.locked(func() { e.framework.stop(name) })
	return nil
}

// List returns the waiting workers and the tasks. It fails while there is no subscription.
func (e *Engine) List(ctx context.Context) (list []pool.Status, err error) {
	err = e.whileSubscribed(ctx, func() { list = e.framework.list() })
	return list, err
}

// Retire ends the framework for good.
func (e *Engine) Retire(ctx context.Context) error {
	var s *subscription
	if err := e.whileSubscribed(ctx, func() { s = e.current }); err != nil {
		return err
	}
	if err := s.send(ctx, call{Type: "TEARDOWN"}); err != nil {
		return s.wrap(err)
	}
	e.Close()
	return e.host.Storage.Save(ctx, "")
}

// Close hangs up. Mesos keeps the tasks for the failover timeout.
func (e *Engine) Close() {
	e.cancel()
	e.running.Wait()
	e.transport.CloseIdleConnections()
}

func (e *Engine) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

// whileSubscribed waits for the first try at subscribing. It then calls do under the lock, or returns
// why there is no subscription.
func (e *Engine) whileSubscribed(ctx context.Context, do func()) (err error) {
	select {
	case <-e.tried:
	case <-ctx.Done():
		return fmt.Errorf("no Mesos master has answered yet, of %s", strings.Join(e.settings.Masters, ", "))
	}
	e.locked(func() {
		err = e.fault
		if err == nil {
			do()
		}
	})
	return err
}

// run keeps the engine subscribed until ctx ends. It subscribes again, with back-off, whenever anything
// fails. That voids all offers, and has every task reconciled.
func (e *Engine) run(ctx context.Context) {
	backoff := pace.Backoff{First: 250 * time.Millisecond, Max: 15 * time.Second}
	for ctx.Err() == nil {
		s, err := e.subscribe(ctx)
		if err == nil {
			began := time.Now()
			err = s.wrap(s.fail(e.serve(s)))
			if time.Since(began) > backoff.Max {
				backoff.Reset()
			}
		}
		refused, isRefusal := errors.AsType[*refusal](err)
		e.locked(func() {
			e.current, e.fault = nil, err
			if isRefusal && refused.Message == frameworkRemoved {
				e.framework.removed()
			}
		})
		pause := backoff.Next()
		if isRefusal && refused.Message == frameworkFailedOver { // another server has taken over, so this one is about to stop
			pause = backoff.Max
		}
		e.setTried()
		e.host.Changed()
		pace.Sleep(ctx, pause)
	}
}

// wrap adds the master's address to an error.
func (c *client) wrap(err error) error {
	return fmt.Errorf("the Mesos master %s: %w", c.master.Host, err)
}

// subscribe tries each master in turn.
func (e *Engine) subscribe(ctx context.Context) (*subscription, error) {
	secret, err := e.readSecret()
	if err != nil {
		return nil, err
	}
	var message call
	e.locked(func() { message = e.framework.subscribeCall() })
	var faults []string
	for _, address := range e.settings.Masters {
		master, err := url.Parse(address)
		if err != nil {
			return nil, err
		}
		c := &client{e.transport, *master, e.settings.Principal, secret}
		s, err := c.subscribe(ctx, message)
		switch _, isRefusal := errors.AsType[*refusal](err); {
		case err == nil:
			return s, nil
		case isRefusal: // the leader has refused, and the others would only redirect to it
			return nil, c.wrap(err)
		}
		faults = append(faults, c.wrap(err).Error())
	}
	return nil, errors.New(strings.Join(slices.Compact(faults), "; "))
}

// readSecret reads the file anew, so that a corrected secret needs no reload.
func (e *Engine) readSecret() (string, error) {
	if e.settings.SecretFile == "" {
		return "", nil
	}
	text, err := textfile.Read(e.settings.SecretFile, maxSecretBytes)
	return strings.TrimSpace(string(text)), err
}

// serve answers events until the subscription fails.
func (e *Engine) serve(s *subscription) error {
	e.locked(func() { e.framework.subscribed(s.frameworkID) })
	backoff := pace.Backoff{First: time.Second, Max: time.Minute}
	askAgain, askAll := time.NewTimer(backoff.Next()), time.NewTicker(reconcileAllEvery)
	defer askAgain.Stop()
	defer askAll.Stop()
	var earlyUntil <-chan time.Time // nil unless offers are early
	for {
		if err := e.act(s); err != nil {
			return err
		}
		select {
		case next, open := <-s.events:
			if !open {
				return context.Cause(s.ctx)
			}
			e.locked(func() {
				e.framework.handle(next)
				for range len(s.events) { // a later event may rescind an offer that has just come
					e.framework.handle(<-s.events)
				}
				if e.framework.early && earlyUntil == nil {
					earlyUntil = time.After(earlyOfferWait)
					e.host.Changed()
				}
			})
		case <-earlyUntil:
			e.locked(func() { e.framework.early, earlyUntil = false, nil })
		case <-askAgain.C:
			e.locked(e.framework.reconcilePending)
			askAgain.Reset(backoff.Next())
		case <-askAll.C:
			e.locked(e.framework.reconcileAll)
		case <-e.wake:
		}
	}
}

// act stores the framework's id and its tasks, and only then makes its calls.
func (e *Engine) act(s *subscription) error {
	var calls []call
	var encoded string
	var list []pool.Status
	e.locked(func() {
		calls, encoded, list = e.framework.plan(time.Now()), e.framework.encodeState(), e.framework.list()
	})
	if encoded != e.host.Storage.Load() {
		if err := e.host.Storage.Save(s.ctx, encoded); err != nil {
			return fmt.Errorf("storing the framework: %w", err)
		}
	}
	if e.current != s || !slices.Equal(list, e.listed) {
		e.locked(func() { e.current, e.fault, e.listed = s, nil, list })
		e.setTried()
		e.host.Changed()
	}
	for _, message := range calls {
		if err := s.send(s.ctx, message); err != nil {
			return err
		}
	}
	return nil
}
