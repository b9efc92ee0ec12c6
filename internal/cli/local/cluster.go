// Package local runs a server with one worker on this machine: in the background for `allot up`, or
// within the caller for `allot run --local`.
//
// A Cluster is the pair within one process (cluster). Up, Ensure and Down control a background process
// that runs one (background, daemon), and keep its flags so that it can be restarted (record).
package local

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/server"
	"github.com/allot/allot/internal/worker"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/logind"
)

// handoverTimeout is how long a new server waits for one that is exiting to release the home.
const handoverTimeout = 2 * time.Second

// Flags are the settings of a cluster that come from the command line. They are stored in up.json.
type Flags struct {
	Config     string // the server file's absolute path; empty for the defaults
	Devices    device.Options
	NodeName   string
	Partition  string
	Labels     map[string]string
	Host       string
	AllowUsers []string
	Images     image.Cache // its path is absolute; either field may be left to its default
}

// WorkerConfig finds this host's devices, and returns the settings of a worker
// that offers them to api's server and keeps its state in h.
func (f Flags) WorkerConfig(ctx context.Context, h home.Home, api *client.Client, log *slog.Logger) (worker.Config, error) {
	inventory, err := device.Discover(ctx, f.Devices)
	return worker.Config{
		StateDir:     h.Workers(),
		Name:         f.NodeName,
		Host:         f.Host,
		AllowUsers:   f.AllowUsers,
		Partition:    f.Partition,
		Labels:       f.Labels,
		Inventory:    inventory,
		Images:       image.Cache{Path: cmp.Or(f.Images.Path, h.Images()), Budget: f.Images.Budget},
		Client:       api.Worker(),
		Files:        api.WorkerFiles(),
		NewTransport: func() worker.Transport { return api.Relay() },
		Release:      version.String(),
		Log:          log,
	}, err
}

// ServerOptions reads the server file, and returns the settings of a server in h.
func (f Flags) ServerOptions(h home.Home, log *slog.Logger) (server.Options, error) {
	if f.Config == "" {
		return server.Options{Home: h, Settings: config.DefaultServer(), Log: log}, nil
	}
	load := func() (config.Server, error) { return config.LoadServer(f.Config) }
	settings, err := load()
	return server.Options{Home: h, Settings: settings, Reload: load, Log: log}, err
}

// Startup is what a cluster reports once its worker has joined.
type Startup struct {
	Node     string
	Warnings []string
}

// Cluster is a server and a worker within this process. It ends when either does.
type Cluster struct {
	Startup
	server     *server.Server
	stopWorker context.CancelFunc
	done       chan struct{}
	err        error
}

// start starts a cluster, and returns once its worker has joined. If it fails, nothing is left running.
// The cluster outlives ctx, which bounds only the start.
func start(ctx context.Context, h home.Home, flags Flags, ephemeral bool, log *slog.Logger) (*Cluster, error) {
	options, err := flags.ServerOptions(h, log)
	if err != nil {
		return nil, err
	}
	var logoutWarnings []string
	if !ephemeral { // an ephemeral cluster's tasks end with its caller anyway
		logoutWarnings = logind.OutliveLogout(ctx)
	}
	options.Throwaway = ephemeral && options.Settings.Store == ""
	api := client.New(client.InHome(h))
	settings, err := flags.WorkerConfig(ctx, h, api, log)
	if err != nil {
		return nil, err
	}
	c := &Cluster{done: make(chan struct{})}
	c.Warnings = slices.Concat(options.Settings.Warnings, settings.Inventory.Warnings, logoutWarnings)
	c.server, err = OpenServer(ctx, options)
	if err != nil {
		return nil, err
	}

	joined := make(chan struct{})
	var once sync.Once
	settings.Joined = func(node string) { once.Do(func() { c.Node = node; close(joined) }) }
	settings.Ephemeral, settings.SkipDeclaredClaims, settings.Personal = ephemeral, ephemeral, true
	workerCtx, stopWorker := context.WithCancel(context.WithoutCancel(ctx))
	c.stopWorker = stopWorker
	go c.run(workerCtx, settings, api)

	select {
	case <-joined:
		return c, nil
	case <-c.done:
		return nil, cmp.Or(c.err, errors.New("the server was stopped as it started"))
	case <-ctx.Done():
		return nil, errors.Join(context.Cause(ctx), c.Stop())
	}
}

// OpenServer is server.Open, but waits for a previous server that is still exiting.
func OpenServer(ctx context.Context, options server.Options) (*server.Server, error) {
	deadline := time.Now().Add(handoverTimeout)
	for {
		s, err := server.Open(ctx, options)
		if !errors.Is(err, server.ErrRunning) || time.Now().After(deadline) || !pause(ctx) {
			return s, err
		}
	}
}

// run runs the server and the worker until either ends. The server stops last, so that it receives the
// worker's final reports.
func (c *Cluster) run(workerCtx context.Context, settings worker.Config, api *client.Client) {
	serverCtx, stopServer := context.WithCancel(context.WithoutCancel(workerCtx))
	served := make(chan error)
	go func() {
		err := c.server.Serve(serverCtx)
		c.stopWorker()
		served <- err
	}()
	err := worker.Run(workerCtx, settings)
	api.Close()
	stopServer()
	c.err = errors.Join(err, <-served)
	close(c.done)
}

// Done is closed once the cluster has ended.
func (c *Cluster) Done() <-chan struct{} { return c.done }

// Stop ends the cluster if it still runs, and returns what went wrong with it.
func (c *Cluster) Stop() error {
	c.stopWorker()
	<-c.done
	return c.err
}

// Throwaway is a cluster in a temporary folder, whose attempts end with it.
type Throwaway struct {
	*Cluster
	Home home.Home
}

// StartThrowaway starts a cluster in a new temporary folder, and returns once its worker has joined.
func StartThrowaway(ctx context.Context, flags Flags, log *slog.Logger) (*Throwaway, error) {
	dir, err := os.MkdirTemp("", "allot-local-")
	if err != nil {
		return nil, err
	}
	path, err := filepath.Abs(dir)
	t := &Throwaway{Home: home.Home(path)}
	if err == nil {
		t.Cluster, err = start(ctx, t.Home, flags, true, log)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return t, nil
}

// Discard ends the cluster and removes its files.
func (t *Throwaway) Discard() error {
	return errors.Join(t.Stop(), os.RemoveAll(string(t.Home)))
}

// pause waits briefly before a condition is checked again, and reports false if ctx ended.
func pause(ctx context.Context) bool {
	return pace.Sleep(ctx, 5*time.Millisecond)
}
