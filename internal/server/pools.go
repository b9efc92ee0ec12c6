package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/pool/engines"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/metrics"
	"github.com/allot/allot/internal/server/store"
)

// pools holds the workers that engines have provided in this term. It belongs to the loop.
//
// A change to what a pool's workers are, or to where they come from, begins a new source. The old
// source retires: its nodes are drained, and its engine is polled under the old settings until it has
// no workers left.
type pools struct {
	sources  []*source
	workers  map[string]*poolWorker // by node
	returned map[string]sched.Loss  // nodes whose workers have gone back to their engines but whose leases must still run out, with why
	run      func(*source)          // starts a source's driver
}

type engineOpener func(engines.Settings, pool.Host) (pool.Engine, error)

// poolWorker is a worker that has been provisioned for a pool. It may not have joined yet.
type poolWorker struct {
	store.PoolWorker

	source  *source
	refusal string // why it may not join
}

// beginPools restores the stored sources and workers, and starts their drivers. The loop does not run
// yet.
func (s *Server) beginPools(ctx context.Context, drivers *sync.WaitGroup) error {
	l := s.loop
	rows, err := l.store.Sources()
	if err != nil {
		return err
	}
	workers, err := l.store.PoolWorkers()
	if err != nil {
		return err
	}
	l.pools = pools{workers: map[string]*poolWorker{}, returned: map[string]sched.Loss{}, run: func(src *source) { drivers.Go(func() { src.run(ctx, s) }) }}
	for _, row := range rows {
		l.addSource(row, workers)
	}
	for _, node := range l.core.Nodes() {
		if node.Pool != "" && l.pools.workers[node.Name] == nil {
			l.reclaim(node.Name, sched.Loss{Note: fmt.Sprintf("node %s went back to its engine", node.Name)})
		}
	}
	return l.applyPools(s.settings.Load().Pools)
}

// addSource adds a source, with those of the workers that belong to it.
func (l *loop) addSource(row store.Source, workers []store.PoolWorker) *source {
	src := &source{Source: row, log: l.log.With("pool", row.Pool), report: pool.Report{State: pool.Connecting}}
	if err := json.Unmarshal([]byte(row.Engine), &src.engine); err != nil {
		src.log.Error("cannot read the stored settings of the pool's engine", "error", err)
	}
	for _, stored := range workers {
		if stored.Pool == row.Pool && stored.Generation == row.Generation {
			l.pools.workers[stored.Node] = &poolWorker{PoolWorker: stored, source: src}
			src.adopted = append(src.adopted, pool.Instance{Name: stored.Node, Set: stored.Set, Asked: stored.Asked})
		}
	}
	l.pools.sources = append(l.pools.sources, src)
	return src
}

// applyPools gives each of the server file's pools a source, and retires the others.
func (l *loop) applyPools(settings []config.Pool) error {
	if l.stopping() {
		settings = nil
	}
	current := map[*source]*config.Pool{}
	for i := range settings {
		src, err := l.sourceFor(&settings[i])
		if err != nil {
			return err
		}
		current[src] = &settings[i]
	}
	for _, src := range l.pools.sources {
		src.settings, src.lifetime = current[src], 0
		if src.driver == nil {
			newName := func() string { return src.Pool + "-" + strings.ToLower(rand.Text()[:8]) }
			src.driver, src.remembered = pool.NewDriver(src, pool.NewProvisioner(src.adopted, newName), src.Used, src.log), src.Memory
			l.pools.run(src)
		}
		src.driver.Retry()
	}
	for name := range l.pools.workers {
		l.drainIfRetiring(name)
	}
	return nil
}

func (l *loop) sourceFor(settings *config.Pool) (*source, error) {
	engine, err := json.Marshal(settings.Engine)
	if err != nil {
		return nil, err
	}
	recipe := sha256.Sum256(fmt.Appendf(nil, "%v %q %q %q", settings.Size, settings.Args, settings.Partition, settings.ServerURL))
	row := store.Source{Pool: settings.Name, Partition: settings.Partition, Engine: string(engine), Recipe: fmt.Sprintf("%x", recipe[:8])}
	taken := map[int]bool{}
	for _, src := range l.pools.sources {
		if src.Pool != row.Pool {
			continue
		}
		// The stored text may be that of an earlier release, which knew fewer keys.
		stored, _ := json.Marshal(src.engine)
		if src.Recipe == row.Recipe && string(stored) == row.Engine && (src.driver == nil || src.settings != nil) {
			return src, nil
		}
		taken[src.Generation] = true
	}
	for taken[row.Generation] {
		row.Generation++
	}
	if err := l.store.SaveSource(row); err != nil {
		return nil, err
	}
	return l.addSource(row, nil), nil
}

// asGranted shortens each pool's Lifetime to what its engine grants. Otherwise one worker after another
// would be provisioned for a task that none lasts long enough for.
func (p *pools) asGranted(settings sched.Config) sched.Config {
	settings.Pools = slices.Clone(settings.Pools)
	for _, src := range p.sources {
		at := slices.IndexFunc(settings.Pools, func(p state.Pool) bool { return p.Name == src.Pool })
		if at >= 0 && src.lifetime > 0 && src.lifetime < cmp.Or(settings.Pools[at].Lifetime, job.MaxDuration) {
			settings.Pools[at].Lifetime = src.lifetime
		}
	}
	return settings
}

func (l *loop) drainIfRetiring(node string) {
	if w := l.pools.workers[node]; w != nil && w.source.settings == nil {
		_ = l.core.Drain(node, false, "its pool has changed or gone") // it may not have joined
	}
}

// reclaim removes the node of a worker that has gone back to its engine, now or, if its lease must
// first run out, in a later step.
func (l *loop) reclaim(node string, loss sched.Loss) {
	if l.leader.Reclaim(node, loss, wallTime()) {
		delete(l.pools.returned, node)
	} else {
		l.pools.returned[node] = loss
	}
}

func (l *loop) reclaimReturned() {
	for node, loss := range l.pools.returned {
		l.reclaim(node, loss)
	}
}

// forget drops a source that has retired.
func (l *loop) forget(src *source) error {
	l.pools.sources = slices.DeleteFunc(l.pools.sources, func(other *source) bool { return other == src })
	return l.store.DeleteSource(src.Source)
}

// notify wakes the drivers if a batch may have changed what the waiting work could use.
func (p *pools) notify(ready *state.Ready) {
	if len(ready.Jobs)+len(ready.Nodes) > 0 {
		for _, src := range p.sources {
			src.driver.Wake()
		}
	}
}

// statuses returns the server file's pools, and then those that have left it and are retiring. A source that
// has a successor adds only its workers.
func (p *pools) statuses(settings []state.Pool) (all []metrics.Pool) {
	for _, configured := range settings {
		all = append(all, metrics.Pool{Pool: configured})
	}
	for _, src := range p.sources {
		at := slices.IndexFunc(all, func(p metrics.Pool) bool { return p.Name == src.Pool })
		if at < 0 {
			at, all = len(all), append(all, metrics.Pool{Pool: state.Pool{Name: src.Pool, Partition: src.Partition}, State: pool.Retiring})
		}
		status := &all[at]
		if src.settings != nil {
			status.State, status.RetryAt = src.report.State, src.report.RetryAt
		}
		if src.settings != nil || status.State == pool.Retiring {
			status.Engine, status.Note = src.engine.Name(), src.report.Note
		}
		status.Workers = append(status.Workers, src.report.Workers...)
	}
	return all
}
