//go:build integration

package chaos

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/proc"
)

//go:embed testdata/task.sh
var taskScript string

// bulk is the output of `seq 200000`. It makes an upload last long enough to be caught, and shows a piece
// that is out of place.
var bulk = sync.OnceValue(func() string {
	var text strings.Builder
	for i := range 200000 {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
})

// keepsModel is the work of a job that keeps a file.
const keepsModel = `{ echo "$token"; seq 200000; } >model`

// A job is one call of a client, and what is owed for it.
type job struct {
	name         string
	client       *harness.Process
	tasks, steps int    // each attempt of each task is so many runs, one after another
	detached     bool   // its client prints its id, and not its output
	scriptOutput string // the output file of its batch script, if it has one
	keepsFile    bool
	gang         bool
	srun         bool // it is an srun's own allocation, which is not started again after a loss

	holdAt int       // which of its runs waits to be released, counted from 1; 0 for none
	held   chan *run // gets that run

	runs         []*run
	clientKilled bool
	srunKilled   bool // that in its script, which then fails
}

// enter gives a job a name and its place in the ledger, before it is submitted.
func (c *cluster) enter(kind string, j *job) *job {
	c.locked(func() {
		j.name, j.held, j.steps = fmt.Sprintf("%s-%d", kind, len(c.jobs)), make(chan *run, 1), max(j.steps, 1)
		c.jobs[j.name] = j
	})
	return j
}

// command returns a job's command, whose work is some shell code.
func (c *cluster) command(j *job, work string) []string {
	return []string{"bash", c.Path("task.sh"), c.address, j.name, work}
}

// submit starts `allot run` in a folder of the sandbox.
func (c *cluster) submit(j *job, dir, work string, flags ...string) {
	if j.detached {
		flags = append(flags, "-d")
	}
	if j.gang {
		flags = append(flags, "--gang")
	}
	cmd := c.Command(slices.Concat([]string{"run", "--name", j.name, "--tasks", fmt.Sprint(j.tasks), "--grace", grace.String()}, flags, c.command(j, work))...)
	cmd.Dir = c.Path(dir)
	c.Check(os.MkdirAll(cmd.Dir, 0o755))
	j.client = c.Launch(cmd)
}

// inImage returns the flags for an image. They pass on the marks by which a sandbox's processes are found.
func (c *cluster) inImage(ref string) []string {
	marks := harness.Env(c.Dir)[:2]
	return []string{"--image", ref, "--env", marks[0], "--env", marks[1]}
}

// A scene is a job that has come to the point at which a fault is due.
type scene struct {
	node       string
	supervisor int
	job        *job
	// catch is for a moment that cannot be held. It waits for that, and reports false if it was missed.
	catch func() bool
	// release lets the job go on. It may be called twice.
	release func()
}

// A workload submits a job, which pick varies, and returns its scene. It returns nil if another fault has
// got in the way.
type workload struct {
	name    string
	victims []victim
	stage   func(c *cluster, pick int) *scene
}

var (
	everyone  = []victim{server, worker, supervisor, workerAndSupervisor, client}
	workloads = []workload{
		{"sweep", everyone, (*cluster).stageSweep},
		{"gang", everyone, (*cluster).stageGang},
		{"sbatch", everyone, (*cluster).stageSbatch},
		{"srun", []victim{server, worker, supervisor, client}, (*cluster).stageSrun},
		{"pull", []victim{server, worker, supervisor, client}, (*cluster).stagePull},
		{"snapshot", []victim{server, client}, (*cluster).stageSnapshot},
		{"keep", []victim{server, worker, supervisor, client}, (*cluster).stageKeep},
	}
)

// stageSweep holds one task of a sweep, while the others come and go.
func (c *cluster) stageSweep(pick int) *scene {
	j := c.enter("sweep", &job{tasks: 8, holdAt: 1 + pick%4})
	c.submit(j, ".", "true", "--gpu", []string{"0.25", "0.5", "1"}[pick%3])
	return c.awaitHeld(j)
}

// stageGang holds one member of a gang, for which the other waits at a barrier. Half run in an image.
func (c *cluster) stageGang(pick int) *scene {
	j := c.enter("gang", &job{tasks: 2, gang: true, holdAt: 1 + pick%2})
	flags := []string{"--gpu", []string{"0.5", "1", "2"}[pick%3]}
	if pick%4 < 2 {
		flags = append(flags, c.inImage(c.registry.common)...)
	}
	c.submit(j, ".", `"$ALLOT_BIN" barrier >/dev/null`, flags...)
	return c.awaitHeld(j)
}

// stageSbatch holds one task of a step, in a script that runs two steps on two nodes.
func (c *cluster) stageSbatch(pick int) *scene {
	j := c.enter("sbatch", &job{tasks: 2, steps: 2, gang: true, detached: true, holdAt: 1 + pick%4})
	j.scriptOutput = j.name + ".out"
	step := "srun " + strings.Join(c.command(j, "true"), " ")
	j.client = c.Start("sbatch", "--parsable", "-J", j.name, "-o", j.scriptOutput, "-N2", "--gres=gpu:1", "--wrap", step+" && "+step)
	return c.awaitHeld(j)
}

// stageSrun holds one task of an srun that has an allocation of its own.
func (c *cluster) stageSrun(pick int) *scene {
	j := c.enter("srun", &job{tasks: 2, gang: true, srun: true, holdAt: 1 + pick%2})
	j.client = c.Start(append([]string{"srun", "-J", j.name, "-N2", "--gres=gpu:1"}, c.command(j, "true")...)...)
	return c.awaitHeld(j)
}

// stagePull holds a node in the middle of pulling a new image.
func (c *cluster) stagePull(pick int) *scene {
	j, node := c.enter("pull", &job{tasks: 1}), nodes[pick%len(nodes)]
	ref, stall := c.registry.pushStalled(c.Sandbox, j.name)
	c.submit(j, ".", `test "$(</version)" = "$job"`, append(c.inImage(ref), "--gpu", "0.5", "--require", "node="+node)...)
	s := &scene{node: node, job: j, release: sync.OnceFunc(func() { close(stall.over) })}
	if _, reached := awaitJob(c, j, stall.reached); !reached {
		s.release()
		return nil
	}
	s.supervisor = c.puller(node)
	return s
}

// puller returns a supervisor of a node whose task waits for its image, or 0.
func (c *cluster) puller(node string) int {
	ours := harness.ProcessesIn(c.Dir)
	pids, err := proc.List("/proc")
	c.Check(err)
	for _, pid := range pids {
		if proc.Read(pid, "cmdline") != "allot\x00supervise\x00start\x00" {
			continue
		}
		if stat, _ := proc.ReadStat(pid); strings.Contains(ours[stat.Parent], "/workers/"+node+" ") {
			return stat.Parent
		}
	}
	return 0
}

// stageSnapshot catches the upload of a snapshot, whose copy the task compares with the original.
func (c *cluster) stageSnapshot(int) *scene {
	j := c.enter("snapshot", &job{tasks: 1, detached: true})
	c.Check(os.Mkdir(c.Path(j.name), 0o755))
	c.Write(j.name+"/input", j.name+bulk())
	catch := c.watchDrafts(j, "home/snapshots/*/*.part")
	c.submit(j, j.name, `cmp input "$ALLOT_SUBMIT_DIR/input"`, "--snapshot", "--gpu", "0.25")
	return &scene{job: j, catch: catch, release: func() {}}
}

// stageKeep catches the upload of a file that a task has written.
func (c *cluster) stageKeep(int) *scene {
	j := c.enter("keep", &job{tasks: 1, keepsFile: true, holdAt: 1})
	c.submit(j, "empty", keepsModel, "--snapshot", "--gpu", "0.25")
	s := c.awaitHeld(j)
	if s != nil {
		s.catch = func() bool {
			catch := c.watchDrafts(j, "home/snapshots/files/*/*.part")
			s.release()
			return catch()
		}
	}
	return s
}

// awaitHeld returns the scene of a job's held run.
func (c *cluster) awaitHeld(j *job) *scene {
	r, ok := awaitJob(c, j, j.held)
	if !ok {
		c.locked(func() { j.holdAt = 0 })
		if len(j.held) > 0 {
			(<-j.held).release()
		}
		return nil
	}
	return &scene{node: r.Node, supervisor: r.Supervisor, job: j, release: sync.OnceFunc(r.release)}
}

// awaitJob waits for an event of a job. It reports false if the client fails first, as it does if it
// begins while the server is down.
func awaitJob[T any](c *cluster, j *job, event <-chan T) (value T, ok bool) {
	for ended, overdue := j.client.Exited, time.After(harness.Patience); ; ended = nil {
		select {
		case value = <-event:
			return value, true
		case <-ended:
			if !j.detached || !j.client.ProcessState.Success() {
				return value, false
			}
		case <-overdue:
			c.Fatalf("job %s never got to its scene: %s", j.name, j.client)
		}
	}
}

// watchDrafts returns a function that waits until the server has a part of a new upload, and reports false
// if the job's client ends first.
func (c *cluster) watchDrafts(j *job, pattern string) (catch func() bool) {
	drafts := func() []string {
		paths, err := filepath.Glob(c.Path(pattern))
		c.Check(err)
		return paths
	}
	old := drafts()
	return func() bool {
		for deadline := time.Now().Add(harness.Patience); !exited(j.client) && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if slices.ContainsFunc(drafts(), func(path string) bool { return !slices.Contains(old, path) }) {
				return true
			}
		}
		return false
	}
}
