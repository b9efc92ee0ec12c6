// Package engines is the one list of the engines that a pool may name. To add an engine, write the
// package that package pool's comment describes, and give it a field in Settings and a row in
// Settings.table.
package engines

import (
	"fmt"
	"slices"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/pool/kubernetes"
	"github.com/allot/allot/internal/pool/mesos"
	"github.com/allot/allot/internal/pool/slurm"
)

// Settings are the settings of a pool's engine. At most one field is set. They are stored as JSON, so
// that a pool that has left the server file can still stop its workers.
type Settings struct {
	Kubernetes *kubernetes.Settings `json:"kubernetes,omitempty"`
	Mesos      *mesos.Settings      `json:"mesos,omitempty"`
	Slurm      *slurm.Settings      `json:"slurm,omitempty"`
}

// table returns a row for each engine: its name in the server file, its field of s, the reader of its
// block, and its constructor.
func (s *Settings) table() []row {
	return []row{
		newRow("kubernetes", &s.Kubernetes, kubernetes.ReadSettings, kubernetes.New),
		newRow("mesos", &s.Mesos, mesos.ReadSettings, mesos.New),
		newRow("slurm", &s.Slurm, slurm.ReadSettings, slurm.New),
	}
}

// row is an engine, bound to its field of one Settings.
type row struct {
	name  string
	isSet bool
	read  func(block yamlkeys.Value) pool.Traits
	open  func(pool.Host) (pool.Engine, error)
}

func newRow[S interface{ Traits() pool.Traits }, E pool.Engine](
	name string, field **S, read func(yamlkeys.Value) S, open func(S, pool.Host) (E, error),
) row {
	return row{
		name:  name,
		isSet: *field != nil,
		read: func(block yamlkeys.Value) pool.Traits {
			settings := read(block)
			*field = &settings
			return settings.Traits()
		},
		open: func(host pool.Host) (pool.Engine, error) { return open(**field, host) },
	}
}

// Names returns the engines' names, as the server file has them.
func Names() []string {
	return yamlkeys.Each(new(Settings).table(), func(engine row) string { return engine.name })
}

// Read reads an engine's block of a server file, which may be blank. The block's key must be one of
// Names.
func Read(block yamlkeys.Value) (Settings, pool.Traits) {
	var settings Settings
	traits := settings.table()[slices.Index(Names(), block.Key)].read(block)
	return settings, traits
}

// chosen returns the engine whose field is set, or the zero row.
func (s Settings) chosen() row {
	for _, engine := range s.table() {
		if engine.isSet {
			return engine
		}
	}
	return row{}
}

// Name returns the name of the engine whose settings these are.
func (s Settings) Name() string { return s.chosen().name }

// Open returns the engine whose settings are given.
func Open(settings Settings, host pool.Host) (pool.Engine, error) {
	if engine := settings.chosen(); engine.isSet {
		return engine.open(host)
	}
	return nil, fmt.Errorf("pool %s names no engine that this version of allot has", host.Pool)
}
