package doctor

import "golang.org/x/sys/unix"

func clockIsSynchronized() bool {
	state, err := unix.Adjtimex(&unix.Timex{})
	return err == nil && state != unix.TIME_ERROR
}

func isInMemory(stat *unix.Statfs_t) bool { return stat.Type == unix.TMPFS_MAGIC }
