//go:build !linux

package rlimit

import "github.com/allot/allot/internal/model/job"

// Inherited returns none, since another system's limits say nothing of what suits Linux.
func Inherited() map[job.ProcessLimit]uint64 { return nil }

// Use does nothing, since tasks run only on Linux.
func Use(map[string]uint64) (restore func()) { return func() {} }
