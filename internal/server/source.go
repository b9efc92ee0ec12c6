package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/pool/engines"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/store"
)

// source is a pool under one version of its settings. It is its driver's pool.Cluster, and its engine's
// pool.Storage.
type source struct {
	store.Source

	engine  engines.Settings
	adopted []pool.Instance
	log     *slog.Logger
	driver  *pool.Driver
	server  *Server // set by run

	// These belong to the loop.
	settings *config.Pool // nil once it is retiring
	report   pool.Report
	lifetime time.Duration // the longest that its engine has granted since the last reload

	remembering sync.Mutex
	remembered  string
}

func (src *source) run(ctx context.Context, s *Server) {
	src.server = s
	for src.driver.Run(ctx) != nil { // a read can fail without ending the term
		if !pace.Sleep(ctx, upkeepEvery) {
			return
		}
	}
	_ = s.loop.change(ctx, func(l *loop) error { return l.forget(src) }) // if this fails, the next term forgets it
}

func (src *source) Open(changed func()) (pool.Engine, error) {
	mark := sha256.Sum256(fmt.Appendf(nil, "%s %d", src.server.store.ID(), src.Generation))
	return src.server.openEngine(src.engine, pool.Host{Pool: src.Pool, Cluster: fmt.Sprintf("%x", mark[:6]), Storage: src, Changed: changed, Log: src.log})
}

func (src *source) Load() string {
	src.remembering.Lock()
	defer src.remembering.Unlock()
	return src.remembered
}

func (src *source) Save(_ context.Context, text string) error {
	src.remembering.Lock()
	defer src.remembering.Unlock()
	row := src.Source
	row.Memory = text
	err := src.server.store.SaveSource(row)
	if err == nil {
		src.remembered = text
	}
	return err
}

func (src *source) Apply(ctx context.Context, decide func(pool.View) (pool.Decision, pool.Report)) (workers []pool.Worker, err error) {
	s := src.server
	anchor, unpinned := s.gate.Anchor(ctx)
	err = s.loop.change(ctx, func(l *loop) error {
		if !l.stopping() {
			l.core.Schedule() // so that no worker is provisioned for work that can start
		}
		view, address := l.pools.view(src, l.core), ""
		if src.settings != nil {
			address, view.Obstacle = serverAddress(src.settings.ServerURL, s.settings.Load().Listen)
			view.Obstacle = cmp.Or(view.Obstacle, unpinned)
		}
		decision, report := decide(view)
		src.report = report
		if src.settings != nil {
			l.core.SetSupply(src.Pool, report.Supply)
			if report.Lifetime > src.lifetime {
				src.lifetime = report.Lifetime
				l.core.Reconfigure(l.pools.asGranted(s.settings.Load().Sched))
			}
		}
		tokens, err := l.carryOut(src, decision, anchor.Pin())
		for i, token := range tokens {
			name := decision.Provision[i].Name
			workers = append(workers, pool.Worker{
				Name: name, Size: src.settings.Size, Args: slices.Concat([]string{"worker", "--node-name=" + name}, src.settings.Args),
				Env: map[string]string{"ALLOT_SERVER": address, auth.TokenVariable: token.Reveal()},
			})
		}
		return err
	})
	return workers, err
}

// serverAddress returns the address at which a pool's worker reaches the server.
func serverAddress(configured, listen string) (string, error) {
	switch {
	case listen == "" && !strings.HasPrefix(configured, "unix:"):
		return "", errors.New("no worker could reach this server, which listens only on its socket: set listen, and start it again")
	case configured != "":
		return configured, nil
	}
	host, port, err := net.SplitHostPort(listen)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		host, err = os.Hostname()
	}
	return "https://" + net.JoinHostPort(host, port), err
}

func (p *pools) view(src *source, core *sched.Scheduler) pool.View {
	view := pool.View{Retiring: src.settings == nil, Nodes: map[string]pool.Node{}, Refused: map[string]string{}}
	view.Plan = func(supply state.Supply) state.PoolPlan {
		core.SetSupply(src.Pool, supply)
		return core.PlanPool(src.Pool)
	}
	if src.settings != nil {
		view.Policy, view.Size = src.settings.Policy, src.settings.Size
	}
	for _, other := range p.sources {
		if other != src && other.Pool == src.Pool {
			view.Elsewhere += other.report.Held
		}
	}
	for name, w := range p.workers {
		if w.source != src {
			continue
		}
		if node, err := core.Node(name); err == nil {
			drained := node.State == state.NodeDraining || node.State == state.NodeDrained
			view.Nodes[name] = pool.Node{Connected: node.Connected, Drained: drained, Reclaimed: node.Note == sched.ReclaimNote, Tasks: node.Attempts}
		}
		if w.refusal != "" {
			view.Refused[name] = w.refusal
		}
	}
	return view
}

// carryOut stores a driver's decision, removes the nodes that it gives back, and returns the token of
// each new worker.
func (l *loop) carryOut(src *source, decision pool.Decision, pin auth.Pin) (tokens []*auth.Token, err error) {
	if len(decision.Provision)+len(decision.Remove) == 0 {
		return nil, nil
	}
	var begun, ended []store.PoolWorker
	for _, asked := range decision.Provision {
		stored := store.PoolWorker{Node: asked.Name, Pool: src.Pool, Generation: src.Generation, Set: asked.Set, Asked: asked.Asked}
		token := src.server.gate.IssuePoolToken(&stored, pin)
		l.pools.workers[asked.Name] = &poolWorker{PoolWorker: stored, source: src}
		begun, tokens = append(begun, stored), append(tokens, token)
		src.log.Info("borrowing a worker", "node", asked.Name)
	}
	for _, returned := range decision.Remove {
		ended = append(ended, l.pools.workers[returned.Name].PoolWorker)
	}
	if err := l.store.ChangePoolWorkers(begun, ended); err != nil {
		return nil, err
	}
	for i, returned := range decision.Remove {
		src.log.Info("returning a worker", "node", returned.Name, "reason", returned.Why)
		note := fmt.Sprintf("node %s went back to its engine: %s", returned.Name, returned.Why)
		l.reclaim(returned.Name, sched.Loss{Note: note, Ended: returned.Dead, Shortage: returned.Shortage})
		src.server.gate.RevokePoolToken(ended[i])
		delete(l.pools.workers, returned.Name)
	}
	return tokens, nil
}
