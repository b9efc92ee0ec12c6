package slurm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

// rig has stand-ins for Slurm's commands first in PATH. Each notes its arguments
// and its environment in files of its own name.
type rig struct {
	*testing.T
	dir string
}

func newRig(t *testing.T) rig {
	r := rig{t, t.TempDir()}
	t.Setenv("PATH", r.dir+":"+os.Getenv("PATH"))
	// Like Slurm 26.05's, it keeps the variables of --export-file only beside --export=ALL.
	r.command("sbatch", `cat >script; case " $* " in *" --export=ALL "*) cat <&3 >exported;; esac; echo 7`)
	r.command("squeue", "")
	r.command("scancel", "")
	r.command("allot", "")
	r.command("sleep", "")
	return r
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) command(name, code string) {
	text := fmt.Sprintf("#!/bin/sh\ncd %s\nprintf '%%s\\0' \"$@\" >%s.args\nenv >%[2]s.env\n%s\n", quote(r.dir), name, code)
	r.check(os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o755))
}

// take reads a file and removes it. It returns nothing if there is none.
func (r rig) take(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.dir, name))
	r.check(os.RemoveAll(filepath.Join(r.dir, name)))
	return string(text)
}

func (r rig) args(command string) []string {
	words := strings.Split(r.take(command+".args"), "\x00")
	return words[:len(words)-1]
}

func (r rig) open(settings Settings) *Engine {
	settings.AllotPath = filepath.Join(r.dir, "allot")
	engine, err := New(settings, pool.Host{Pool: "p", Cluster: "c0ffee"})
	r.check(err)
	return engine
}

func (r rig) list(e *Engine) (lines []string) {
	r.Helper()
	list, err := e.List(r.Context())
	r.check(err)
	for _, status := range list {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(status.Name, " ", status.Phase, " ", status.Reason)))
	}
	return lines
}

// runScript runs what was submitted as a node would, and returns its exit code.
func (r rig) runScript() int {
	cmd := exec.Command("bash", "-c", r.take("script"))
	cmd.Dir = r.dir
	cmd.Env = append(strings.Split(r.take("exported"), "\x00"), "SLURM_JOB_ID=7", "SLURM_NTASKS=1", "SLURMD_NODENAME=n", "CUDA_VISIBLE_DEVICES=2,3")
	if output, err := cmd.CombinedOutput(); cmd.ProcessState == nil || len(output) > 0 {
		r.Fatalf("the script printed %q: %v", output, err)
	}
	return cmd.ProcessState.ExitCode()
}

var plainWorker = pool.Worker{Name: "w", Args: []string{"worker"}, Env: map[string]string{"ALLOT_TOKEN": "s3cret"}}

func TestJobAsksForTheWorkersRoom(t *testing.T) {
	r, w := newRig(t), plainWorker
	always := "--parsable --job-name=w.p.c0ffee.allot --nodes=1 --ntasks=1 --chdir=/ --export-file=3 --export=ALL --no-requeue "
	r.check(r.open(Settings{}).Start(t.Context(), w))
	expect.Equal(t, "defaults", strings.Join(r.args("sbatch"), " "), always+"--output=/dev/null --cpus-per-task=1")

	w.Size = pool.Size{CPUs: 5 * resource.One / 2, Memory: 4096, Devices: []pool.Devices{{Name: "fpga", Count: 1}, {Name: resource.GPU, Count: 2}}}
	r.check(r.open(Settings{
		Partition: "a,b", Account: "lab", QOS: "low", Constraint: "x|y", GPUType: "a100", Time: 26 * time.Hour,
		Output: "/logs/%j", SbatchArgs: []string{"--exclusive"},
	}).Start(t.Context(), w))
	expect.Equal(t, "settings", strings.Join(r.args("sbatch"), " "), always+"--output=/logs/%j --cpus-per-task=3 --mem=4096M --time=1560 "+
		"--gres=fpga:1,gpu:a100:2 --partition=a,b --account=lab --qos=low --constraint=x|y --exclusive")

}

func TestArgumentsStayText(t *testing.T) {
	r, w := newRig(t), plainWorker
	w.Args = []string{"", "a b", "it's", `"$(touch x)" $HOME \`, "`id`;)", "*", "a\n#SBATCH --nodes=9\r\nb", "%s", "é\xff"}
	r.command("squeue", "echo UNLIMITED NONE")
	r.check(r.open(Settings{}).Start(t.Context(), w))
	if text := script(Settings{Setup: "a\r\nb"}, w.Args); strings.Contains(text, "\n#SBATCH") || strings.Contains(text, "\r") {
		t.Errorf("sbatch would misread:\n%s", text)
	}
	expect.Equal(t, "exit code", r.runScript(), 0)
	expect.Equal(t, "arguments", r.args("allot"), w.Args)
}

func TestEnvironments(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"SLURM_CONF", "SLURM_JWT", "KRB5CCNAME", "SBATCH_ARRAY_INX", "SQUEUE_PARTITION", "SLURM_CLUSTERS", "PGPASSWORD", "ALLOT_HOME"} {
		t.Setenv(name, "server")
	}
	r.command("squeue", "echo UNLIMITED NONE")
	r.check(r.open(Settings{Setup: "export LOADED=yes"}).Start(t.Context(), plainWorker))
	submitted, err := os.ReadFile(filepath.Join(r.dir, "script"))
	r.check(err)
	expect.Equal(t, "exit code", r.runScript(), 0)
	for _, c := range []struct{ what, text, has, lacks string }{
		{"the script", string(submitted), "worker", "s3cret"},
		{"sbatch's arguments", r.take("sbatch.args"), "--export-file=3", "s3cret"},
		{"sbatch's environment", r.take("sbatch.env"), "SLURM_CONF= SLURM_JWT= KRB5CCNAME=", "s3cret SBATCH_ SQUEUE_ SLURM_CLUSTERS PGPASSWORD ALLOT_HOME"},
		{"the worker's arguments", r.take("allot.args"), "worker", "s3cret"},
		{"the worker's environment", r.take("allot.env"), "ALLOT_TOKEN=s3cret LOADED=yes CUDA_VISIBLE_DEVICES=2,3 SLURM_CONF= HOME=",
			"SLURM_JOB_ID SLURM_NTASKS SLURMD_ SLURM_JWT KRB5CCNAME PGPASSWORD ALLOT_HOME"},
	} {
		for word := range strings.FieldsSeq(c.has) {
			expect.Equal(t, word+" in "+c.what, strings.Contains(c.text, word), true)
		}
		for word := range strings.FieldsSeq(c.lacks) {
			expect.Equal(t, word+" in "+c.what, strings.Contains(c.text, word), false)
		}
	}
}

func TestWorkerLearnsItsEnd(t *testing.T) {
	for name, c := range map[string]struct {
		setup, squeue, args string
		exit                int
	}{
		"a limit":           {squeue: `[ $SLURM_TIME_FORMAT = %s ] && echo 1-00:00:00 1798275028`, args: "worker --until 1798275028"},
		"no limit":          {squeue: "echo UNLIMITED 1829811028", args: "worker"},
		"a busy controller": {squeue: "[ -e asked ] || { touch asked; exit 1; }; echo 5:00 1798275028", args: "worker --until 1798275028"},
		"a newer Slurm":     {setup: "SLURM_JOB_END_TIME=1798275028", squeue: "exit 1", args: "worker --until 1798275028"},
		"no controller":     {squeue: "exit 1", exit: exitNoEnd},
		"no time":           {squeue: "echo 5:00 N/A", exit: exitNoEnd},
		"a failed setup":    {setup: "false\ntrue", squeue: "echo UNLIMITED NONE", exit: 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.command("squeue", c.squeue)
			r.check(r.open(Settings{Setup: c.setup}).Start(t.Context(), plainWorker))
			expect.Equal(t, "exit code", r.runScript(), c.exit)
			expect.Equal(t, "arguments", strings.Join(r.args("allot"), " "), c.args)
		})
	}
}

// queue is in the form that Slurm 22.05 prints.
const queue = `a.p.c0ffee.allot|1|RUNNING|0|10:00|None
b.p.c0ffee.allot|2|PENDING|0|NOT_SET|ReqNodeNotAvail, UnavailableNodes:n[1-2]|x
c.p.c0ffee.allot|3|FAILED|32512|9-00:00:00|NonZeroExitCode
d.p.c0ffee.allot|4|CANCELLED|0|5:00|Resources
e.p.c0ffee.allot|5|COMPLETING|0|5:00|None
f.p.c0ffee.allot|6|TIMEOUT|15|5:00|TimeLimit
g.p.c0ffee.allot|7|SOMETHING_NEW|0|5:00|None
h.other.c0ffee.allot|8|RUNNING|0|UNLIMITED|None
i.p.bad.allot|9|RUNNING|0|5:00|None
the user's own | job|10|RUNNING|0|5:00|None
`

func TestListAdoptsThePoolsJobsAndNoOthers(t *testing.T) {
	r := newRig(t)
	r.command("squeue", "cat <<'END'\n"+queue+"END")
	expect.Equal(t, "list", r.list(r.open(Settings{Output: "/logs/%j.out"})), []string{
		"a running",
		"b pending Slurm job 2 is PENDING (ReqNodeNotAvail, UnavailableNodes:n[1-2]|x)",
		"c ended Slurm job 3 is FAILED (NonZeroExitCode), with exit code 127: the node cannot run allot_path or a command of setup; see /logs/3.out",
		"d ended Slurm job 4 is CANCELLED",
		"e running Slurm job 5 is COMPLETING",
		"f ended Slurm job 6 is TIMEOUT (TimeLimit)",
		"g running Slurm job 7 is SOMETHING_NEW",
	})

}

// Slurm 22.05 prints a wait status, and later ones CODE:SIGNAL or, with no code yet, nothing.
func TestExitCodesOfEverySlurm(t *testing.T) {
	const notFound = ", with exit code 127: the node cannot run allot_path or a command of setup; see /out"
	for printed, want := range map[string]string{
		"32512": notFound, "127:0": notFound,
		"9": ", killed by signal 9; see /out", "0:9": ", killed by signal 9; see /out",
		"0": "", "0:0": "", "": "",
	} {
		jobs, err := parseQueue("w.allot|1|FAILED|"+printed+"|5:00|None\n", ".allot")
		if err != nil {
			t.Fatal(err)
		}
		expect.Equal(t, printed, jobs[0].status("/out").Reason, "Slurm job 1 is FAILED"+want)
	}
}

func TestAJobThatRanOutOfMemorySaysSo(t *testing.T) {
	jobs := expect.Value(parseQueue("a.allot|1|OUT_OF_MEMORY|0:125|5:00|OutOfMemory\nb.allot|2|FAILED|0:9|5:00|None\n", ".allot"))
	expect.Equal(t, "out of memory", []state.Shortage{jobs[0].status("").Shortage, jobs[1].status("").Shortage}, []state.Shortage{state.OutOfMemory, ""})
}

func TestAJobIsDeadOnceItsNodeHasCleanedUp(t *testing.T) {
	for state, want := range map[string]bool{"CANCELLED": true, "PREEMPTED": true, "OUT_OF_MEMORY": true, "COMPLETING": false, "NODE_FAIL": false} {
		jobs := expect.Value(parseQueue("a.allot|1|"+state+"|0:0|5:00|None\n", ".allot"))
		expect.Equal(t, state, jobs[0].status("").Dead, want)
	}
}

func TestCheckAsksForWhatStartWouldAndQueuesNothing(t *testing.T) {
	r := newRig(t)
	e := r.open(Settings{Partition: "gpu"})
	size := pool.Size{CPUs: resource.One, Memory: 1024}
	r.check(e.Start(t.Context(), pool.Worker{Name: "check", Size: size}))
	want := append(r.args("sbatch"), "--test-only")
	r.check(e.Check(t.Context(), size))
	expect.Equal(t, "arguments", r.args("sbatch"), want)
}

func TestLifetimeIsTheLongestLimitOfALiveJob(t *testing.T) {
	r := newRig(t)
	e := r.open(Settings{})
	for limit, want := range map[string]time.Duration{
		"5:00": 10 * time.Minute, "59:00": 59 * time.Minute, "1:30:00": 90 * time.Minute, "2-01:00:00": 49 * time.Hour,
		"UNLIMITED": job.MaxDuration, "Partition_Limit": 10 * time.Minute,
	} {
		r.command("squeue", "cat <<'END'\n"+strings.Replace(queue, "NOT_SET", limit, 1)+"END")
		r.list(e)
		expect.Equal(t, limit, e.Lifetime(), want)
	}
}

func TestControllerIsNotAskedInVain(t *testing.T) {
	r := newRig(t)
	r.command("squeue", "cat <<'END'\n"+queue+"END")
	e := r.open(Settings{Poll: time.Hour})
	r.list(e)
	r.args("squeue")
	r.check(e.Stop(t.Context(), "c"))
	r.check(e.Stop(t.Context(), "e"))
	expect.Equal(t, "listed, without the one that has ended", len(r.list(e)), 6)
	expect.Equal(t, "commands", len(r.args("scancel"))+len(r.args("squeue")), 0)

	for _, name := range []string{"a", "unlisted"} {
		r.check(e.Stop(t.Context(), name))
		expect.Equal(t, "scancel", r.args("scancel"), []string{"--quiet", fmt.Sprint("--user=", os.Geteuid()), "--name=" + name + ".p.c0ffee.allot"})
		expect.Equal(t, "listed", len(r.list(e)), 6)
		expect.Equal(t, "squeue ran after Stop", len(r.args("squeue")) > 0, true)
	}
	r.check(e.Start(t.Context(), plainWorker))
	r.list(e)
	expect.Equal(t, "squeue ran after Start", len(r.args("squeue")) > 0, true)
}

func TestFailuresHaveSlurmsWords(t *testing.T) {
	r := newRig(t)
	e := r.open(Settings{})
	r.command("sbatch", "printf 'sbatch: error: invalid partition specified: x\\nsbatch: error: Batch job submission failed\\n' >&2; exit 1")
	expect.Equal(t, "sbatch", fmt.Sprint(e.Start(t.Context(), plainWorker)), "sbatch: error: invalid partition specified: x; sbatch: error: Batch job submission failed")

	r.command("sbatch", "echo 'sbatch: error: Memory specification can not be satisfied' >&2; exit 1")
	expect.Equal(t, "a way out", strings.HasSuffix(fmt.Sprint(e.Start(t.Context(), plainWorker)), "add --mem=0 to sbatch_args"), true)

	listed := func(ctx context.Context) string { return fmt.Sprint(e.List(ctx)) }
	r.command("squeue", "echo a.p.c0ffee.allot")
	expect.Equal(t, "a cut line", listed(t.Context()), `[] squeue printed a line that allot cannot read: "a.p.c0ffee.allot\n"`)

	r.command("squeue", "tail -f /dev/null; true")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	expect.Equal(t, "a hang", listed(ctx), "[] squeue did not answer in time")

	t.Setenv("PATH", t.TempDir())
	expect.Equal(t, "no Slurm", listed(t.Context()), `[] running squeue: exec: "squeue": executable file not found in $PATH`)
}

func TestCommandsRunAsThePoolsUser(t *testing.T) {
	nobody, err := unixuser.Lookup("nobody")
	if err != nil || nobody.UID == os.Geteuid() {
		t.Skip("there is no other user called nobody")
	}
	user, err := newSubmitter("nobody")
	if os.Geteuid() != 0 {
		expect.Equal(t, "refused", strings.HasPrefix(fmt.Sprint(err), "only a server that runs as root"), true)
		return
	}
	uid, runErr := user.run(t.Context(), "id", []string{"-u"}, "")
	expect.Equal(t, "uid", fmt.Sprint(uid, err, runErr), fmt.Sprintf("%d\n<nil> <nil>", nobody.UID))
}

func FuzzParseQueue(f *testing.F) {
	f.Add(queue)
	f.Fuzz(func(t *testing.T, text string) {
		const suffix = ".p.c0ffee.allot"
		jobs, _ := parseQueue(text, suffix)
		for _, job := range jobs {
			if status := job.status(""); status.Name == "" || !strings.Contains(text, status.Name+suffix+"|"+job.id+"|"+job.state+"|") {
				t.Errorf("%q gave %+v", text, job)
			}
		}
	})
}
