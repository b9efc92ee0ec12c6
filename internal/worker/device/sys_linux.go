package device

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
)

func hostMemory() (resource.MiB, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return resource.MiB(info.Totalram) * resource.MiB(info.Unit) >> 20, err
}

// noticePause lets one call cover the claims of a run of brief tasks.
const noticePause = 20 * time.Millisecond

// noticeClaims calls changed soon after any claim file in a folder is written, until ctx ends. That
// only makes races between workers rarer, so it gives up if the kernel has no watch to spare.
func noticeClaims(ctx context.Context, folder string, changed func()) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	if _, err := unix.InotifyAddWatch(fd, folder, unix.IN_MODIFY); err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(time.Now()) })()
	for buffer := make([]byte, 16<<10); ; time.Sleep(noticePause) {
		if _, err := events.Read(buffer); err != nil {
			return
		}
		changed()
	}
}
