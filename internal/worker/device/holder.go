package device

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// holder is the content of a claim file. It is used only for messages and preferences, since any user
// can write the file. The lock decides who holds a device.
type holder struct {
	Node string `json:"node"`
	User string `json:"user"`
	PID  int    `json:"pid"`
	// WhileUsed says that the claim ends with the attempts on the device.
	WhileUsed bool `json:"while_used,omitempty"`
}

func currentHolder(node string) holder {
	me := holder{Node: node, User: strconv.Itoa(os.Getuid()), PID: os.Getpid()}
	if owner, err := user.Current(); err == nil {
		me.User = owner.Username
	}
	return me
}

// readHolder returns the zero holder for a file that names none.
func readHolder(file io.ReaderAt) holder {
	const maxSize = 4096
	var h holder
	if json.NewDecoder(io.NewSectionReader(file, 0, maxSize)).Decode(&h) != nil {
		return holder{}
	}
	return h
}

func (h holder) write(file *os.File) error {
	line, err := json.Marshal(h)
	if err != nil {
		return err
	}
	written, err := file.WriteAt(append(line, '\n'), 0)
	if err != nil {
		return err
	}
	// Truncate afterwards. Emptying the file first would make ext4 write it to disk as it is closed.
	if err := file.Truncate(int64(written)); err != nil {
		return err
	}
	// Cleaners of /tmp go by a file's age, and removing a held file would let its
	// device be claimed twice. Only the file's owner may set its times.
	farOff := unix.NsecToTimeval(time.Now().AddDate(10, 0, 0).UnixNano())
	_ = unix.Futimes(int(file.Fd()), []unix.Timeval{farOff, farOff})
	return nil
}

func (h holder) describe() string {
	switch {
	case h.PID <= 0:
		return "an unknown process"
	case errors.Is(unix.Kill(h.PID, 0), unix.ESRCH):
		return fmt.Sprintf("tasks still running on node %q (user %q), whose worker (pid %d) has ended", h.Node, h.User, h.PID)
	case h.WhileUsed:
		return fmt.Sprintf("the personal cluster of user %q (node %q, pid %d)", h.User, h.Node, h.PID)
	default:
		return fmt.Sprintf("node %q (user %q, pid %d)", h.Node, h.User, h.PID)
	}
}
