// Package engines knows which package serves each engine that a pool may name.
package engines

import (
	"fmt"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/pool/kubernetes"
	"github.com/allot/allot/internal/pool/mesos"
	"github.com/allot/allot/internal/pool/slurm"
)

// Open returns the engine whose settings are given.
func Open(settings config.Engine, host pool.Host) (pool.Engine, error) {
	switch {
	case settings.Kubernetes != nil:
		return kubernetes.New(*settings.Kubernetes, host)
	case settings.Mesos != nil:
		return mesos.New(*settings.Mesos, host)
	case settings.Slurm != nil:
		return slurm.New(*settings.Slurm, host)
	}
	return nil, fmt.Errorf("pool %s names no engine that this version of allot has", host.Pool)
}

// Settings are those of a pool's engine.
type Settings = config.Engine
