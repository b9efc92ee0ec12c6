// Package server runs a cluster's leader: the loop around the core, its terms, workers' sessions and upkeep.
//
// One goroutine owns the core and writes the store; see loop. Package gate admits requests, and package api
// handles them beside the loop. What they need of the core they ask through the methods of backend.
//
// Where things are:
//
//	the process    server, settings, folders, health
//	leading        term, loop, shutdown
//	for clients    jobs, nodes, snapshots, workload
//	for workers    session, output, snapshots, files, inputs
//	pools          pools, source, poolworker
//	stored bytes   storage, bucket, archiver
//	tidying up     upkeep
package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/blob/s3"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/pool/engines"
	"github.com/allot/allot/internal/protocol/presence"
	"github.com/allot/allot/internal/server/estimate"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/metrics"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/taskfiles"
	"github.com/allot/allot/internal/server/web"
)

// flushTime is how long the last frames of a closing server's streams have to leave.
const flushTime = 200 * time.Millisecond

// ErrRunning is wrapped by Open's error if another server has the home.
var ErrRunning = home.ErrLocked

// Options say where and how a server runs.
type Options struct {
	Home     home.Home
	Settings config.Server
	// Reload reads the settings again. It is nil if they come from no file.
	Reload func() (config.Server, error)
	Log    *slog.Logger // nil for none
	// Throwaway says that the home is new and temporary. Environments are then encrypted, so that a crash
	// leaves none readable.
	Throwaway bool

	limits  *gate.Limits // nil for the defaults
	engines engineOpener // nil for the real ones
}

// Server holds a home's lock and socket, and leads its database whenever it can.
type Server struct {
	home       home.Home
	log        *slog.Logger
	metrics    *metrics.Metrics
	lock       io.Closer
	db         *store.Database
	folders    folders
	bucket     *s3.Bucket // nil without the setting storage
	archiver   *archiver  // nil too then
	listeners  []net.Listener
	gate       *gate.Gate
	openEngine engineOpener

	presence     presence.Address // empty if it is not announced
	announcement io.Closer

	settings  atomic.Pointer[config.Server]
	reread    func() (config.Server, error)
	reloading sync.Mutex

	logBytes    atomic.Int64          // an upper bound on the bytes that the logs take
	unavailable atomic.Pointer[error] // what requests are refused with between terms

	// Each request holds handling for reading. Between terms it is locked for writing, and only then do
	// the fields below change.
	handling sync.RWMutex
	store    *store.Store
	loop     *loop
	handler  http.Handler // admits a request and serves it
	archives *workdir.Store
	library  *taskfiles.Library
	// estimator answers while serveTerm runs.
	estimator *estimate.Estimator
	// closing ends, by beginClosing, once the loop has ended. That tells streams to finish.
	closing      context.Context
	beginClosing context.CancelFunc
	// overdue ends, by interrupt, when the requests of a term that is over have had their time to finish.
	overdue   context.Context
	interrupt context.CancelFunc
}

// Open locks the home, restores its state unless another server leads, and listens. Connections wait
// until Serve. The caller must call Serve, since that is also what closes the server.
func Open(ctx context.Context, options Options) (*Server, error) {
	s := &Server{
		home:    options.Home,
		log:     cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		metrics: metrics.New(),
		reread:  options.Reload,
	}
	s.metrics.QueueLabel = func(path string) string { return s.settings.Load().Sched.Queues.Pattern(path) }
	s.openEngine = options.engines
	if s.openEngine == nil {
		s.openEngine = engines.Open
	}
	s.handling.Lock()
	var err error
	s.lock, err = s.home.Lock()
	if err != nil {
		return nil, err
	}
	s.db, err = store.Open(ctx, cmp.Or(options.Settings.Store, s.home.Database()), s.log)
	if err != nil {
		return nil, errors.Join(err, s.lock.Close())
	}
	s.gate = gate.New(s.db, *cmp.Or(options.limits, &gate.DefaultLimits), s.home.DashboardPort(), s.log)
	s.announcePresence()
	s.adopt(options.Settings)
	err = s.findFolders(ctx)
	if err == nil {
		err = s.openBucket(ctx)
	}
	if err == nil && options.Throwaway {
		err = s.db.SealEnvironments()
	}
	if err == nil {
		err = s.listen(ctx)
	}
	if err == nil {
		err = s.beginTerm(ctx)
	}
	if errors.Is(err, store.ErrStandby) {
		s.setUnavailable(err)
	} else if err != nil {
		s.stopListening()
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

// announcePresence lets this machine's workers tell when the server is down, so that they need not
// pause their tasks when their lease runs out. That is safe only if no standby can take over.
func (s *Server) announcePresence() {
	if s.db.Shared() {
		return
	}
	address := presence.Of(s.db.ID())
	announcement, err := address.Announce()
	if err != nil {
		s.log.Warn("this machine's tasks will be paused if the server is down for a lease", "error", err)
		return
	}
	s.presence, s.announcement = address, announcement
}

// release closes the database, and only then lets workers and other servers see that this one has gone.
func (s *Server) release() error {
	err := s.db.Close()
	if s.announcement != nil {
		err = errors.Join(err, s.announcement.Close())
	}
	return errors.Join(err, s.lock.Close())
}

func (s *Server) listen(ctx context.Context) error {
	socket, err := gate.ListenUnix(s.home.Socket())
	if err != nil {
		return err
	}
	s.listeners = append(s.listeners, socket)
	if s.settings.Load().Listen == "" {
		return nil
	}
	secure, err := s.gate.ListenTLS(ctx)
	if err == nil {
		s.listeners = append(s.listeners, secure)
	}
	return err
}

func (s *Server) stopListening() {
	for _, listener := range s.listeners {
		_ = listener.Close() // it may be closed already
	}
}

// Serve runs until ctx ends or a client calls Shutdown, and then returns nil. Tasks go on running. The
// only failure of the database that ends it is a newer schema.
func (s *Server) Serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	front := s.gate.NewServer(s.tellState(web.Pages(s.withinTerm())))
	if err := s.gate.ServeLoopback(ctx, front.Handler); err != nil {
		s.log.Warn("open dashboards need a new link", "error", err)
	}
	served := make(chan error, len(s.listeners))
	for _, listener := range s.listeners {
		go func() {
			served <- front.Serve(listener)
			cancel()
		}()
	}
	s.log.Info("serving", "socket", s.home.Socket())

	stopMoving := s.startMoving()
	err := s.lead(ctx)
	s.unavailable.Store(new(unavailableError(nil)))
	s.stopListening()
	if s.loop != nil && s.endTerm() {
		flush, stop := context.WithTimeout(context.Background(), flushTime)
		_ = front.Shutdown(flush) // idle clients are not waited for
		stop()
	}
	_ = front.Close()
	s.gate.CloseLoopback()
	stopMoving()
	for range s.listeners {
		if cause := <-served; !errors.Is(cause, http.ErrServerClosed) && !errors.Is(cause, net.ErrClosed) {
			err = errors.Join(err, cause)
		}
	}
	return errors.Join(err, s.release())
}
