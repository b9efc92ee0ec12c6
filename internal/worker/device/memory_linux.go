package device

import (
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
)

func hostMemory() (resource.MiB, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return resource.MiB(info.Totalram) * resource.MiB(info.Unit) >> 20, err
}
