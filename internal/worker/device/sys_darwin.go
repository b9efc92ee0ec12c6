package device

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
)

func hostMemory() (resource.MiB, error) {
	bytes, err := unix.SysctlUint64("hw.memsize")
	return resource.MiB(bytes >> 20), err
}

func noticeClaims(context.Context, string, func()) {}
