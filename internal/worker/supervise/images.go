package supervise

import (
	"errors"
	"sync"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/wire"
)

// images is an attempt's containers: its own, and those of its steps.
type images struct {
	all       *enclosures
	terms     *wire.Terms
	submitter string
	fence     *wire.Fence
	socket    string // the supervisor's

	own     *enclosure // nil unless the attempt runs in an image
	hostDir string     // with own: the launch's directory, which the container may have elsewhere
	// starting is set while the first process is still a starter. The time limit does not run then.
	starting bool
	status   string      // what it waits for meanwhile, if that takes time
	failure  error       // why it could not become the program
	errands  chan func() // what the goroutine that guides it needs done in the supervisor's loop

	mu    sync.Mutex
	steps map[int32]*stepEnclosure
}

// stepEnclosure is the container of one step's tasks on this node.
type stepEnclosure struct {
	*enclosure

	tasks int // how many have not ended
}

// guide takes a starter to the point where it becomes the command.
type guide func(starter, command)

func (s *supervisor) newImages(message *wire.Launch) *images {
	return &images{all: &s.enclosures, terms: s.terms, submitter: message.GetUser(), fence: message.GetFence(), socket: s.folder.socket(s.id)}
}

// startInImage starts an attempt's first process, as a starter. The launch is completed once the image is
// there. Everything that is started beside that process enters the same container.
func (a *attempt) startInImage(message *wire.Launch, facts launch.Supervisor, files stdio) (pid int, err error) {
	i := a.images
	i.own, i.starting, i.errands = i.all.add(i.terms, a.command.user, i.submitter, message.Image), true, make(chan func())
	i.hostDir = message.Dir
	first := a.command
	first.guide = func(s starter, _ command) {
		err := a.guideFirst(s, message, facts)
		if err != nil {
			a.inLoop(func() { i.failure = err })
		}
		if err != nil && (i.own.ctx.Err() != nil || errors.Is(err, errEnded)) {
			s.exit(exitTerminated) // as the signal that is on its way would have it
		}
		s.dismiss(err)
	}
	a.command.guide = func(s starter, c command) {
		_, err := i.own.admit(s, nil, nil) // no stream is served until it has been made
		runOrExplain(s, c, err)
	}
	return first.start(files)
}

func (a *attempt) guideFirst(s starter, message *wire.Launch, facts launch.Supervisor) error {
	i := a.images
	progress := func(status string) { a.inLoop(func() { i.status = status }) }
	_, err := i.own.admit(s, progress, func(config image.Config) (described *wire.Container, err error) {
		err = errEnded
		a.inLoop(func() {
			message.Env, facts.Image = a.command.env, a.imageFacts(message.Image, config, message.Dir)
			err = a.command.user.do(func() error { return facts.Complete(message) })
			a.command.args, a.command.env, a.command.dir = message.Args, message.Env, facts.Image.Dir
		})
		if err != nil {
			return nil, err
		}
		return a.describeContainer(s, message.Image, message.Env, message.Dir)
	})
	if err != nil {
		return err
	}
	if message.AwaitsGang {
		// Otherwise a member would spend its time limit, and its patience for its peers, on their pulls. If the
		// call fails the gang is ending, and this member is told so too.
		progress("it is there, and the gang waits for its other members'")
		_, _ = address{a.id, i.socket}.barrier(i.own.ctx, "")
	}
	var program command
	a.inLoop(func() {
		if a.killer == nil {
			a.beginProgram()
			program = a.command
		}
	})
	if program.args == nil {
		return errEnded
	}
	return s.run(program)
}

// inLoop has the supervisor's loop call f, unless the attempt is being ended before its program has begun.
func (a *attempt) inLoop(f func()) {
	done := make(chan struct{})
	select {
	case a.images.errands <- func() { f(); close(done) }:
		<-done
	case <-a.images.own.ctx.Done():
	}
}

// runErrand does what inLoop has asked for, and tells the worker if the attempt now waits for something else.
func (s *supervisor) runErrand(errand func()) {
	a := s.attempt
	before := a.images.status
	errand()
	if a.images.status != before {
		s.tell(&wire.Status{Running: a.id, Use: a.useSoFar()})
	}
}

// beginProgram starts the attempt's clocks anew, since a pull is no part of its time.
func (a *attempt) beginProgram() {
	a.images.starting, a.images.status = false, ""
	a.began, a.pausedFor = time.Now(), 0
	a.limits.sampledAt, a.limits.reportedAt = 0, min(a.limits.reportedAt, firstSample)
	if a.paused() {
		a.pausedAt = a.began
	}
	a.watchLimit()
}

// abandonStart gives up the pull of an attempt that is being ended.
func (i *images) abandonStart() {
	if i.starting {
		i.own.cancel()
	}
}

// runOrExplain has a starter become a command that runs beside the task. If that fails, or getting there
// has, the starter says why.
func runOrExplain(s starter, c command, err error) {
	if err == nil {
		err = s.run(c)
	}
	if err != nil {
		s.print(err.Error())
	}
	s.dismiss(err)
}

// onHost returns the host's name for a step's directory, which may be that of the attempt's container.
func (a *attempt) onHost(dir string) string {
	if a.images.own != nil && dir == a.command.dir {
		return a.images.hostDir
	}
	return dir
}

// encloseStep returns the command of a step's task, changed to run in the step's image if it names one.
// Unless release is nil, the caller must call it once the task has ended.
func (a *attempt) encloseStep(c command, task *allotv1.StepTask) (_ command, release func()) {
	i, commands := a.images, a.batch.facts.SlurmCommands
	if task.Image == nil {
		return c, nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	e := i.steps[task.Step]
	if e == nil {
		e = &stepEnclosure{enclosure: i.all.add(i.terms, a.command.user, i.submitter, task.Image)}
		if i.steps == nil {
			i.steps = map[int32]*stepEnclosure{}
		}
		i.steps[task.Step] = e
	}
	e.tasks++
	release = func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		e.tasks--
		if e.tasks == 0 && i.steps[task.Step] == e {
			delete(i.steps, task.Step)
			e.close()
		}
	}
	dir := a.onHost(c.dir)
	c.guide = func(s starter, c command) {
		enter := func(config image.Config) (entered command) {
			facts := a.imageFacts(task.Image, config, dir)
			return command{args: c.args, env: facts.StepEnv(c.env, commands), dir: facts.Dir}
		}
		config, err := e.admit(s, func(string) {}, func(config image.Config) (*wire.Container, error) {
			return a.describeContainer(s, task.Image, enter(config).env, dir)
		})
		runOrExplain(s, enter(config), err)
	}
	return c, release
}

// close ends the attempt's containers. Its processes must be gone.
func (i *images) close() {
	i.own.close()
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, e := range i.steps {
		e.close()
	}
	clear(i.steps)
}
