//go:build !linux

package image

import "syscall"

func syncDisk(string) error { return syscall.Sync() }
