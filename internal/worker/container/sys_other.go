//go:build !linux

package container

import (
	"os"
	"syscall"

	"github.com/allot/allot/internal/protocol/wire"
)

// Isolate does nothing, since containers need Linux.
func Isolate(*syscall.SysProcAttr, *syscall.Credential) {}

// Seal needs Linux.
func Seal() error { return ErrUnsupported }

// NewOwnerMap needs Linux.
func NewOwnerMap(*syscall.Credential, []string) (*os.File, error) { return nil, ErrUnsupported }

// CanRemap reports false.
func CanRemap(string, *os.File) bool { return false }

// Lend needs Linux.
func Lend(string, bool, *os.File) (*os.File, error) { return nil, ErrUnsupported }

// Enter needs Linux.
func Enter(*os.File) error { return ErrUnsupported }

// Build needs Linux.
func Build(*wire.Container, []*os.File) ([]*os.File, error) { return nil, ErrUnsupported }
