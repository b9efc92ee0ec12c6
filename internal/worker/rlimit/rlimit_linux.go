package rlimit

import (
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/job"
)

// neverLower is the floor for the limits that login nodes set to keep heavy work off themselves. On a
// worker those would end a training run, or break RDMA.
const neverLower = unix.RLIM_INFINITY

// kinds has each limit's number, and the floor below which Use does not lower it. The
// other floors leave the supervisor enough to start a process with.
var kinds = map[job.ProcessLimit]struct {
	resource int
	floor    uint64
}{
	job.AddressSpaceLimit: {unix.RLIMIT_AS, neverLower},
	job.CoreLimit:         {unix.RLIMIT_CORE, 0},
	job.CPUTimeLimit:      {unix.RLIMIT_CPU, neverLower},
	job.DataLimit:         {unix.RLIMIT_DATA, neverLower},
	job.FileSizeLimit:     {unix.RLIMIT_FSIZE, neverLower},
	job.LockedMemoryLimit: {unix.RLIMIT_MEMLOCK, neverLower},
	job.OpenFilesLimit:    {unix.RLIMIT_NOFILE, 128},
	job.ResidentLimit:     {unix.RLIMIT_RSS, 0},
	job.StackLimit:        {unix.RLIMIT_STACK, 1 << 20},
}

// Inherited returns the soft limits with which this process was started. Callers share the map.
var Inherited = sync.OnceValue(func() map[job.ProcessLimit]uint64 {
	// Go raises its own limit on open files as it starts, and does not expose the original. It does put
	// the original back before an exec, even one that is bound to fail. That works only once.
	raised := get(unix.RLIMIT_NOFILE)
	_ = syscall.Exec("", nil, nil)
	defer set(unix.RLIMIT_NOFILE, raised)

	limits := make(map[job.ProcessLimit]uint64, len(kinds))
	for name, kind := range kinds {
		limits[name] = get(kind.resource).Cur
	}
	return limits
})

// Use gives this process the wanted soft limits, as far as its hard ones allow, for a
// child to inherit. restore takes them back.
func Use(wanted map[string]uint64) (restore func()) {
	former := map[int]unix.Rlimit{}
	for name, soft := range wanted {
		kind, known := kinds[job.ProcessLimit(name)]
		if !known {
			continue
		}
		own := get(kind.resource)
		soft = min(max(soft, min(kind.floor, own.Cur)), own.Max)
		if kind.resource == unix.RLIMIT_NOFILE && soft == own.Max-1 {
			soft = own.Max // Go would take Max-1 for the value that it set itself, and undo it in the child
		}
		if soft != own.Cur {
			former[kind.resource] = own
			set(kind.resource, unix.Rlimit{Cur: soft, Max: own.Max})
		}
	}
	return func() {
		for resource, limit := range former {
			set(resource, limit)
		}
	}
}

func get(resource int) (limit unix.Rlimit) {
	_ = unix.Getrlimit(resource, &limit) // cannot fail for a known resource
	return limit
}

// set changes a soft limit, which cannot fail within the hard one. It avoids unix.Setrlimit, which
// would make Go forget the limit on open files that it gives other children.
func set(resource int, limit unix.Rlimit) {
	_, _, _ = unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, uintptr(resource), uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
}
