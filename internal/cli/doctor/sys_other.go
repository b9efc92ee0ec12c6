//go:build !linux

package doctor

import "golang.org/x/sys/unix"

func clockIsSynchronized() bool { return false }

func isInMemory(*unix.Statfs_t) bool { return false }
