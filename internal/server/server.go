// Package server is the loop around the core, and the API that feeds it.
//
// One goroutine owns the core and writes the store; see loop. Handlers run beside
// it. They read the store and the logs by themselves, and hand the loop only what
// needs the core.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/internal/blob"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/home"
	"github.com/allot/allot/internal/store"
	"github.com/allot/allot/internal/unixsock"
)

// ErrRunning is wrapped by Open's error if another server has the home.
var ErrRunning = home.ErrLocked

// Options say where and how a server runs.
type Options struct {
	Home     home.Home
	Settings config.Server
	// Reload reads the settings again. It is nil if they come from no file.
	Reload func() (config.Server, error)
	Log    *slog.Logger // nil for none
}

// Server has a home's lock, database and socket.
type Server struct {
	home     home.Home
	log      *slog.Logger
	lock     io.Closer
	store    *store.Store
	listener net.Listener
	loop     *loop

	settings  atomic.Pointer[settings]
	reread    func() (config.Server, error)
	reloading sync.Mutex

	// Each request holds handling for reading, so that the server can wait for all.
	handling sync.RWMutex
	// closing is closed once the loop has ended, which tells streams to finish.
	closing chan struct{}
}

// settings is one version of the server file.
type settings struct {
	config.Server

	groupsByUser map[string][]string
}

// Open takes the home, restores its state, and listens. Connections wait until
// Serve, which the caller must call, since it also closes the server.
func Open(ctx context.Context, options Options) (*Server, error) {
	s := &Server{
		home:    options.Home,
		log:     cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		reread:  options.Reload,
		closing: make(chan struct{}),
	}
	var err error
	if s.lock, err = s.home.Lock(); err != nil {
		return nil, err
	}
	if s.store, err = store.Open(ctx, s.home.Database(), s.log); err != nil {
		return nil, errors.Join(err, s.lock.Close())
	}
	s.adopt(options.Settings)
	if s.loop, err = newLoop(s.store, options.Settings.Sched, s.log); err == nil {
		s.listener, err = listen(s.home.Socket())
	}
	if err != nil {
		return nil, errors.Join(err, s.store.Close(), s.lock.Close())
	}
	return s, nil
}

func listen(path string) (net.Listener, error) {
	listener, err := unixsock.Listen(path)
	if err != nil {
		return nil, err
	}
	// Whoever can reach the socket may ask; identify decides, and says why not.
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Serve runs until ctx ends or a client calls Shutdown, and then returns nil.
// Tasks go on running. If a change cannot be stored, it returns the cause.
func (s *Server) Serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	front := s.newHTTPServer()
	served := make(chan error, 1)
	go func() {
		served <- front.Serve(s.listener)
		cancel()
	}()
	s.log.Info("serving", "socket", s.home.Socket())

	err := s.loop.run(ctx)
	s.drain(front)
	if cause := <-served; !errors.Is(cause, http.ErrServerClosed) {
		err = errors.Join(err, cause)
	}
	return errors.Join(err, s.store.Close(), s.lock.Close())
}

// Reload applies the server file anew, with work running, and logs what came of
// it. If the file is at fault, nothing changes.
func (s *Server) Reload() {
	if _, err := s.reload(context.Background()); err != nil {
		s.log.Error("not reloaded", "error", err)
	}
}

func (s *Server) reload(ctx context.Context) (warnings []string, err error) {
	if s.reread == nil {
		return nil, errors.New("this server was started without a server file, so there is nothing to reload")
	}
	s.reloading.Lock()
	defer s.reloading.Unlock()
	fresh, err := s.reread()
	if err != nil {
		return nil, fmt.Errorf("the settings stay as they were: %w", err)
	}
	err = s.loop.change(ctx, func(l *loop) error {
		s.adopt(fresh)
		l.reconfigure(fresh)
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.log.Info("reloaded")
	return fresh.Warnings, nil
}

func (s *Server) adopt(fresh config.Server) {
	s.settings.Store(&settings{fresh, fresh.GroupsByUser()})
	for _, warning := range fresh.Warnings {
		s.log.Warn(warning)
	}
}

// logs returns the attempts' output. It lies under the store's id, since a new
// store numbers its attempts anew.
func (s *Server) logs() blob.Folder {
	return blob.Folder{Path: filepath.Join(s.home.Logs(), s.store.ID()), Limit: s.settings.Load().LogLimit}
}
