//go:build integration

package chaos

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A victim is the kind of process that a fault strikes.
type victim string

const (
	server              victim = "server"
	worker              victim = "worker"
	supervisor          victim = "supervisor"
	workerAndSupervisor victim = "worker and supervisor"
	client              victim = "client"
)

// A fault is one kill or pause, in the middle of a job of its own. Other jobs suffer it wherever they are.
type fault struct {
	workload workload
	victim   victim
	signal   syscall.Signal // SIGKILL or SIGSTOP
	outage   time.Duration  // until the victim is started again, or gets SIGCONT
	pick     int            // varies the job
}

func (f fault) String() string {
	return fmt.Sprintf("%s: %s %v for %v", f.workload.name, f.victim, unix.SignalName(f.signal), f.outage)
}

// deck returns one fault for each workload, victim and signal.
func deck() (faults []fault) {
	for _, w := range workloads {
		for _, v := range w.victims {
			faults = append(faults, fault{workload: w, victim: v, signal: syscall.SIGKILL}, fault{workload: w, victim: v, signal: syscall.SIGSTOP})
		}
	}
	return faults
}

// plan deals n faults from shuffled decks. Most outages are brief, since a long one holds up other faults.
func plan(seed uint64, n int) (faults []fault) {
	random := rand.New(rand.NewPCG(seed, 0))
	for len(faults) < n {
		all := deck()
		for _, i := range random.Perm(len(all)) {
			f := all[i]
			f.pick, f.outage = random.IntN(1<<20), time.Duration(random.IntN(200))*time.Millisecond
			switch luck := random.IntN(25); {
			case luck == 0 || f.victim == workerAndSupervisor && luck%3 != 0:
				f.outage += pastTheLease
			case luck == 1:
				f.outage += shortLease - 200*time.Millisecond
			}
			faults = append(faults, f)
		}
	}
	return faults[:n]
}

// deal submits a job and strikes in its scene. It returns once the victim runs again. It reports false, and
// has struck nothing, if the moment was missed or the victim had gone.
func (c *cluster) deal(f fault) bool {
	c.awaitServer()
	s := f.workload.stage(c, f.pick)
	if s == nil {
		return false
	}
	defer s.release()

	var d *daemon
	switch f.victim {
	case server:
		d = c.server
	case worker, workerAndSupervisor:
		d = c.workers[s.node]
	default:
	}
	if d != nil {
		d.Lock()
		defer d.Unlock()
	}
	p, found := c.aim(f.victim, s)
	if !found || s.catch != nil && !s.catch() {
		return false
	}

	if f.signal == syscall.SIGKILL {
		return c.kill(f, s, d, p)
	}
	if p != nil {
		if p.Signal(syscall.SIGSTOP) != nil {
			return false
		}
		defer p.Signal(syscall.SIGCONT) //nolint:errcheck // allot may have killed it
	}
	if d != nil {
		d.process.Signal(syscall.SIGSTOP)
		defer d.process.Signal(syscall.SIGCONT)
	}
	sitOut(f, s)
	return true
}

// aim finds the victim that is no daemon, if there is to be one.
func (c *cluster) aim(v victim, s *scene) (p *os.Process, found bool) {
	switch {
	case v == server || v == worker:
		return nil, true
	case v != client:
		p = c.find(func(pid int, command string) bool { return pid == s.supervisor && isSupervisor(command) })
	case s.job.scriptOutput != "":
		p = c.find(func(_ int, command string) bool {
			return strings.HasPrefix(command, "srun ") && strings.Contains(command, " "+s.job.name+" ")
		})
	default:
		p = s.job.client.Process
	}
	return p, p != nil
}

// kill kills a daemon, another process or both, and starts the daemon again after the outage.
func (c *cluster) kill(f fault, s *scene, d *daemon, p *os.Process) bool {
	if d != nil {
		c.end(d, syscall.SIGKILL)
		defer c.start(d)
	}
	if p != nil && p.Kill() != nil && d == nil {
		return false
	}
	if f.victim == client {
		c.noteKilledClient(s.job)
	}
	if d != nil {
		sitOut(f, s)
	}
	return true
}

func (c *cluster) noteKilledClient(j *job) {
	c.locked(func() { j.clientKilled, j.srunKilled = j.scriptOutput == "", j.scriptOutput != "" })
	if j.srun { // its allocation would wait ten minutes for it
		c.Await("scancel", func() bool { return c.Command("scancel", "--name", j.name).Run() == nil })
	}
}

// sitOut waits for the end of an outage. Some jobs go on during it, and so may end in it.
func sitOut(f fault, s *scene) {
	if f.pick%5 < 2 {
		s.release()
	}
	time.Sleep(f.outage)
}
