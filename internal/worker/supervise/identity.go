package supervise

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/protocol/wire"
)

// identity is the user as whom a task runs.
type identity struct {
	name, home string
	credential *syscall.Credential // nil for the supervisor's own
}

// identify decides as whom a submitter's task runs. Whether it may run here at all
// is the worker's to decide.
func identify(submitter string, terms *wire.Terms) (identity, error) {
	if submitter == terms.GetUser() || os.Geteuid() != 0 {
		return identity{name: terms.GetUser(), home: terms.GetHome()}, nil
	}
	user, err := unixuser.Lookup(submitter)
	if err != nil && !errors.Is(err, unixuser.ErrUnknown) {
		err = BlameNode(err) // the node's name service does not answer
	}
	if err != nil {
		return identity{}, fmt.Errorf("this node cannot run the task as its submitter: %w", err)
	}
	credential := &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}
	for _, id := range user.GroupIDs {
		credential.Groups = append(credential.Groups, uint32(id))
	}
	return identity{user.Name, user.Home, credential}, nil
}

// do calls f with the user's rights and no others. Goroutines that f starts have the supervisor's
// rights.
func (i identity) do(f func() error) error {
	if i.credential == nil {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	restore, err := assume(i.credential)
	if err != nil {
		return fmt.Errorf("cannot become the user %q: %w", i.name, err)
	}
	defer restore()
	if os.Geteuid() != int(i.credential.Uid) { // a 32-bit kernel's old calls drop an id's upper half
		return fmt.Errorf("cannot become the user %q on this machine", i.name)
	}
	return f()
}
