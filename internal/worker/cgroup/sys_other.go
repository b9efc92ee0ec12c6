//go:build !linux

package cgroup

import (
	"errors"
	"os"
	"os/exec"
)

func loadFilter([]Device) (*os.File, error) { return nil, errors.ErrUnsupported }
func replaceFilter(_, _, _ *os.File) error  { return errors.ErrUnsupported }

// Start needs Linux.
func (*Group) Start(*exec.Cmd) error { return errors.ErrUnsupported }
