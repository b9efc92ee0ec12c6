package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/container"
)

// progressPause is the least time between two lines about a pull in a task's output.
const progressPause = 10 * time.Second

// enclosures is what a supervisor keeps for all the containers that it makes.
type enclosures struct {
	closing sync.WaitGroup // the removals that are under way

	mu        sync.Mutex
	ownerMaps map[[2]uint32]*os.File // by uid and gid
}

// ownerMap returns the map under which the shared images in dir seem to be a user's own, or nil if this
// node cannot show them so.
func (all *enclosures) ownerMap(user identity, dir string) (*os.File, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	key := [2]uint32{user.credential.Uid, user.credential.Gid}
	if all.ownerMaps[key] == nil {
		owners, err := container.NewOwnerMap(user.credential, []string{"allot", Command, waitMode})
		if err != nil {
			return nil, BlameNode(fmt.Errorf("%w: %w", container.ErrUnsupported, err))
		}
		if all.ownerMaps == nil {
			all.ownerMaps = map[[2]uint32]*os.File{}
		}
		all.ownerMaps[key] = owners
	}
	if !container.CanRemap(dir, all.ownerMaps[key]) {
		return nil, nil
	}
	return all.ownerMaps[key], nil
}

// enclosure is a supervisor's hold on one container. The first process to need it has the image pulled,
// and builds it. Later ones enter it.
type enclosure struct {
	all       *enclosures
	terms     *wire.Terms
	user      identity
	submitter string
	wanted    *allotv1.Image
	ctx       context.Context // ends when nobody waits for the container any more
	cancel    context.CancelFunc

	mu      sync.Mutex // held while the container is being made
	tried   bool
	err     error
	image   *image.Image
	scratch *image.Scratch
	handles []*os.File // see container.Build
}

func (all *enclosures) add(terms *wire.Terms, user identity, submitter string, wanted *allotv1.Image) *enclosure {
	e := &enclosure{all: all, terms: terms, user: user, submitter: submitter, wanted: wanted}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e
}

func (e *enclosure) cache() image.Cache {
	return image.Cache{Path: e.terms.GetImageCache(), Budget: e.terms.GetImageBudget()}
}

// plan says what a container is to have, once its image is known.
type plan func(image.Config) (*wire.Container, error)

// admit takes a starter into the container, and returns the image's settings. If it is the first, it
// tells progress of the pull, and builds the container by the plan.
func (e *enclosure) admit(s starter, progress func(string), describe plan) (image.Config, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case !e.tried:
		e.tried, e.err = true, e.create(s, progress, describe)
	case e.err == nil:
		_, err := s.ask(&wire.StarterOrder{Enter: true}, e.handles[0])
		return e.image.Config, err
	}
	if e.err != nil {
		return image.Config{}, e.err
	}
	return e.image.Config, nil
}

func (e *enclosure) create(s starter, progress func(string), describe plan) (err error) {
	ref, err := image.Parse(e.wanted.Ref)
	if err != nil {
		return err
	}
	if err := e.makeScratch(); err != nil {
		return BlameNode(err)
	}
	want := image.Request{Ref: ref, User: e.submitter, Access: image.Access{Login: image.Login(e.wanted.Login), AsUser: e.user.do}}
	var owners *os.File
	if user := e.user.credential; user != nil {
		owners, err = e.all.ownerMap(e.user, e.scratch.Path)
		if err != nil {
			return err
		} else if owners == nil {
			want.Owner = &image.Owner{UID: int(user.Uid), GID: int(user.Gid)}
		}
	}
	report, stop := narrate(func(status string) { s.print("image " + ref.Name() + ": " + status) })
	want.Progress = func(status string) { report(status); progress(status) }
	e.image, err = e.cache().Get(e.ctx, want)
	stop()
	if errors.Is(err, image.ErrNoRoom) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		err = BlameNode(err)
	}
	if err != nil {
		return fmt.Errorf("cannot pull the image %s: %w", ref.Name(), err)
	}
	described, err := describe(e.image.Config)
	if err != nil {
		return err
	}
	described.Files = e.image.Files
	return e.build(s, described, owners)
}

// makeScratch makes the folder for the container's changes.
func (e *enclosure) makeScratch() (err error) {
	if e.cache().Path == "" {
		return fmt.Errorf("%w; `allot doctor` there says why", container.ErrUnsupported)
	}
	e.scratch, err = e.cache().NewScratch()
	if err != nil {
		return err
	}
	uid, gid := os.Geteuid(), os.Getegid()
	if user := e.user.credential; user != nil {
		uid, gid = int(user.Uid), int(user.Gid)
	}
	// The folder may have inherited a group, which the container would not know.
	return cmp.Or(os.Chown(e.scratch.Path, uid, gid), os.Chmod(e.scratch.Path, 0o700))
}

func (e *enclosure) build(s starter, described *wire.Container, owners *os.File) (err error) {
	described.Scratch, described.User = e.scratch.Path, e.user.name
	var lent []*os.File
	if e.user.credential != nil {
		files, filesErr := container.Lend(described.Files, true, owners)
		scratch, err := container.Lend(described.Scratch, false, nil)
		lent = []*os.File{files, scratch}
		defer CloseAll(lent)
		if err := cmp.Or(filesErr, err); err != nil {
			return BlameNode(fmt.Errorf("%w: mounting the image: %w", container.ErrUnsupported, err))
		}
	}
	e.handles, err = s.ask(&wire.StarterOrder{Build: described}, lent...)
	if err == nil && len(e.handles) == 0 {
		return BlameNode(unix.EMFILE) // the kernel has dropped them
	}
	return err
}

// narrate calls tell with the latest status, at once and then no more often than progressPause, until stop.
func narrate(tell func(string)) (report func(string), stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var mu sync.Mutex
	var latest, told string
	var telling sync.WaitGroup
	flush := func() {
		mu.Lock()
		defer mu.Unlock()
		if latest != told {
			told = latest
			tell(told)
		}
	}
	begin := sync.OnceFunc(func() {
		flush()
		telling.Go(func() {
			for pace.Sleep(ctx, progressPause) {
				flush()
			}
		})
	})
	report = func(status string) {
		mu.Lock()
		latest = status
		mu.Unlock()
		begin()
	}
	return report, func() { cancel(); telling.Wait() }
}

// close ends the container in the background, and discards its changes. e may be nil.
func (e *enclosure) close() {
	if e == nil {
		return
	}
	e.cancel()
	e.all.closing.Go(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.tried, e.err = true, errEnded
		CloseAll(e.handles)
		if e.scratch != nil {
			e.scratch.Close()
		}
		if e.image != nil {
			e.image.Close()
		}
	})
}
