package supervise

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/wire"
)

// prepare readies an attempt's directory and port, and completes its launch. A launch with an image is
// completed later, with the facts that prepare has added.
func (a *attempt) prepare(message *wire.Launch, user identity, facts *launch.Supervisor) (err error) {
	if err := user.do(func() error {
		if message.Image != nil {
			if err := separateDirs(message); err != nil {
				return err
			}
		}
		return prepareDir(message.Dir, int(message.DirsToMake))
	}); err != nil {
		return err
	}
	if rendezvous := message.Rendezvous; rendezvous != nil {
		if rendezvous.Port == 0 {
			a.port, a.reservation, err = reservePort()
			if err != nil {
				return err
			}
		}
		facts.Port = cmp.Or(rendezvous.Port, a.port)
	}
	facts.ReservePort = func() (port int32, err error) {
		port, a.reservation, err = reservePort()
		return port, err
	}
	if message.Image != nil {
		return nil
	}
	return user.do(func() error { return facts.Complete(message) })
}

// prepareDir makes up to the last toMake folders of dir, and checks that dir can be entered. The
// folders above those must exist. Otherwise a node that lacks the shared disk would keep the results on
// its own.
func prepareDir(dir string, toMake int) error {
	if toMake > 0 {
		above := dir
		for range toMake {
			above = filepath.Dir(above)
		}
		if err := checkDir(above); err != nil {
			return err
		}
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return fmt.Errorf("cannot make the directory %q: %w", dir, err)
		}
	}
	return checkDir(dir)
}
