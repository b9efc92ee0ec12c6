package supervise

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// waker has the kernel send this process SIGCONT. A supervisor that has been stopped could not otherwise
// pause its task, and its worker may be stopped or dead too. The zero value is ready to use.
type waker struct {
	timer int32 // see timer_create(2); no child inherits it
	made  bool
	at    time.Duration
}

// sigevent is the kernel's struct of that name. The rest is zero for a plain signal.
type sigevent struct {
	_      uintptr
	signal int32
	_      [60 - unsafe.Sizeof(uintptr(0))]byte
}

// set has the signal come when Uptime reads at, and at each leaseCheck from then on. Zero cancels that. It
// ignores a failure, since a supervisor that nobody stops needs no waking.
func (w *waker) set(at time.Duration) {
	if at == w.at {
		return
	}
	if !w.made {
		event := sigevent{signal: int32(unix.SIGCONT)}
		_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&w.timer)))
		if errno != 0 {
			return
		}
	}
	w.made, w.at = true, at
	times := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(at)), Interval: unix.NsecToTimespec(int64(leaseCheck))}
	_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(w.timer), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
}
