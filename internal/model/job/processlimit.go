package job

// ProcessLimit is one of a process's resource limits, by its name in prlimit(1).
type ProcessLimit string

// The limits that travel with a job.
const (
	AddressSpaceLimit ProcessLimit = "as"
	CoreLimit         ProcessLimit = "core"
	CPUTimeLimit      ProcessLimit = "cpu"
	DataLimit         ProcessLimit = "data"
	FileSizeLimit     ProcessLimit = "fsize"
	LockedMemoryLimit ProcessLimit = "memlock"
	OpenFilesLimit    ProcessLimit = "nofile"
	ResidentLimit     ProcessLimit = "rss"
	StackLimit        ProcessLimit = "stack"
)

// ProcessLimits lists them all. They are those that Slurm propagates but for nproc, which
// counts a user's processes on the node, and so is the node's to set.
var ProcessLimits = []ProcessLimit{
	AddressSpaceLimit, CoreLimit, CPUTimeLimit, DataLimit, FileSizeLimit,
	LockedMemoryLimit, OpenFilesLimit, ResidentLimit, StackLimit,
}
