package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/config"
)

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
	fresh.Warnings = append(fresh.Warnings, keepFixed(&fresh, s.settings.Load())...)
	if s.handling.TryRLock() {
		defer s.handling.RUnlock()
		err = s.loop.change(ctx, func(l *loop) error {
			s.adopt(fresh)
			l.reconfigure(fresh)
			return l.applyPools(fresh.Pools)
		})
	} else {
		s.adopt(fresh) // for the next term
	}
	if err != nil {
		return nil, err
	}
	s.log.Info("reloaded")
	return fresh.Warnings, nil
}

func (s *Server) adopt(fresh config.Server) {
	s.settings.Store(&fresh)
	s.gate.Configure(&fresh)
	for _, warning := range fresh.Warnings {
		s.log.Warn("check the settings", "warning", warning)
	}
}

// keepFixed undoes in fresh the changes to settings that need a restart, and returns a warning for
// each.
func keepFixed(fresh, current *config.Server) (warnings []string) {
	return slices.Concat(
		keep("listen", &fresh.Listen, current.Listen),
		keep("store", &fresh.Store, current.Store),
		keep("log_dir", &fresh.LogDir, current.LogDir),
		keep("snapshot_dir", &fresh.SnapshotDir, current.SnapshotDir),
		keep("storage", &fresh.Storage, current.Storage),
	)
}

func keep[T comparable](key string, fresh *T, current T) (warnings []string) {
	if *fresh == current {
		return nil
	}
	*fresh = current
	return []string{key + " changes only when the server starts again"}
}
