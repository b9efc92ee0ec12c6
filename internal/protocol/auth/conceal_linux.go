package auth

import (
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ConcealProcess keeps other processes of the same user, such as tasks, from
// reading this one's memory and first environment, through /proc or ptrace.
func ConcealProcess() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// ConcealArgument overwrites text wherever it stands in the command line that ps
// shows. Strings cut from os.Args change too, so clone those first.
func ConcealArgument(text string) {
	text = strings.Clone(text)
	for _, arg := range os.Args {
		if i := strings.Index(arg, text); i >= 0 {
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg))[i:], strings.Repeat("x", len(text)))
		}
	}
}
