package supervise

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/protocol/wire"
)

// trialTime bounds TryImages, in case the cache's disk hangs.
const trialTime = 30 * time.Second

// TryImages makes an empty container with a cache of images, and returns why this process's user cannot.
// It does that in a new process, since one that has concealed itself may not map its children's ids.
func TryImages(ctx context.Context, cache string) error {
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	trial := exec.CommandContext(ctx, "/proc/self/exe", Command, trialMode, cache)
	trial.Args[0], trial.Env, trial.WaitDelay = "allot", []string{"GOMAXPROCS=1"}, time.Second
	printed, err := trial.Output()
	if why := strings.TrimSpace(string(printed)); why != "" {
		return errors.New(why)
	}
	return err
}

func tryContainer(cache string) error {
	all := new(enclosures)
	e := all.add(&wire.Terms{ImageCache: cache}, identity{}, "", nil)
	defer all.closing.Wait()
	defer e.close()
	empty, err := e.cache().NewScratch()
	if err != nil {
		return err
	}
	defer empty.Close()
	s, pid, err := command{}.spawnStarter(stdio{})
	if err != nil {
		return err
	}
	defer unix.Wait4(pid, nil, 0, nil) //nolint:errcheck // only so that its mounts are gone
	defer s.dismiss(nil)
	if err := e.makeScratch(); err != nil {
		return err
	}
	return e.build(s, &wire.Container{Files: empty.Path}, nil)
}
