//go:build integration

package pools

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// slurmSite follows a job's processes wherever they go, so that scancel signals the
// tasks with their worker, as under cgroups.
const slurmSite = `ProctrackType=proctrack/linuxproc
KillWait=10
EnforcePartLimits=ALL
PartitionName=closed Nodes=n1 State=DOWN
PartitionName=lab Nodes=n1 AllowAccounts=lab
PartitionName=short Nodes=n1 MaxTime=10
`

func runSlurm(s *harness.Sandbox, command string, args ...string) string {
	s.Helper()
	return s.Launch(s.Program(command, args...)).Exits(0).Stdout()
}

// slurmJobs returns the id of each worker's job that has not ended.
func slurmJobs(s *harness.Sandbox) map[string]string {
	jobs := map[string]string{}
	for line := range strings.Lines(runSlurm(s, "squeue", "--noheader", "--format=%i %j")) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if worker, _, ours := strings.Cut(name, ".lent."); ours {
			jobs[worker] = id
		}
	}
	return jobs
}

// slurmEngine has settings in its block. Its setup marks workers as the sandbox's.
func slurmEngine(s *harness.Sandbox, settings string) harness.Engine {
	return harness.Engine{
		Pool: fmt.Sprintf("engine: slurm\nworker: {cpus: 1, memory: 1Gi, gpu: 2}\nslurm: {poll: 1s, output: %s, setup: 'export %s=%s %s=%s TMPDIR=%s', %s}",
			s.Path("tmp/slurm-%j.out"), harness.SandboxVariable, s.Dir, harness.RunVariable, filepath.Dir(harness.Binary), s.Path("tmp"), settings),
		Workers: func() (names []string) {
			for name := range slurmJobs(s) {
				names = append(names, name)
			}
			return names
		},
		Evict: func(node string) { runSlurm(s, "scancel", slurmJobs(s)[node]) },
	}
}

func newSlurmSandbox(t *testing.T) *harness.Sandbox {
	s := harness.New(t)
	for dir, mode := range map[string]os.FileMode{filepath.Dir(s.Dir): 0o755, s.Dir: 0o755, s.Path("tmp"): 0o777} { // for jobs of other users
		s.Check(os.Chmod(dir, mode))
	}
	s.StartSlurm(slurmSite)
	s.Check(os.Chmod(s.Path("slurm.conf"), 0o644))
	s.Cleanup(func() {
		// A job's slurmstepd bears no mark, and would go on calling a controller that is gone.
		runSlurm(s, "scancel", "--user=root")
		runSlurm(s, "scancel", "--user=nobody")
		s.Await("Slurm to be empty", func() bool { return runSlurm(s, "squeue", "--noheader") == "" })
		for _, name := range s.List("tmp") {
			if s.Failed() && strings.HasSuffix(name, ".out") {
				s.Logf("%s:\n%s", name, s.Read("tmp/"+name))
			}
		}
	})
	return s
}

func TestSlurmProvisionsAndReplacesWorkers(t *testing.T) {
	s := newSlurmSandbox(t)
	checkProvisioning(s, slurmEngine(s, "time: 1h"))
}

func TestSlurmWorkerKeepsToItsAllocation(t *testing.T) {
	s := newSlurmSandbox(t)
	runSlurm(s, "sbatch", "--gres=gpu:2", "--mem=10M", "--output=/dev/null", "--wrap=sleep 1000") // takes GPUs 0 and 1
	s.StartPool(slurmEngine(s, "partition: short, user: nobody"))
	// The pool names no time, so only Slurm knows of the partition's ten minutes.
	s.Allot("run", "-d", "--partition", "lent", "--time", "11m", "--cwd", "/", "true")
	s.Start("run", "--partition", "lent", "--gpu", "2", "--time", "5m", "--cwd", "/", "sh", "-c",
		`echo "$(id -u) has $CUDA_VISIBLE_DEVICES of job ${SLURM_JOB_ID-none}"; until [ -e `+s.Path("released")+` ]; do sleep 0.05; done`,
	).Says("65534 has 2,3 of job none")

	worker := s.Show("2").Attempts[0].Node
	job := slurmJobs(s)[worker]
	token := exportedToken(s, job)
	shown := runSlurm(s, "scontrol", "--details", "show", "job", job) + runSlurm(s, "scontrol", "write", "batch_script", job, "-")
	if !strings.Contains(shown, worker) || strings.Contains(shown+fmt.Sprint(harness.ProcessesIn(s.Dir)), token) {
		t.Errorf("the token is in a command line or in:\n%s", shown)
	}

	s.Release()
	s.Allot("run", "--partition", "lent", "--time", "5m", "--cwd", "/", "true")
	s.WantAttempts("1")
	s.AwaitShown("never-fits", "why", "1")
	s.Await("the workers to be returned", func() bool { return len(slurmJobs(s)) == 0 })
}

// exportedToken reads a job's token from the controller's own file, which others cannot.
func exportedToken(s *harness.Sandbox, job string) string {
	s.Helper()
	paths, _ := filepath.Glob(s.Path("state/hash.*/job." + job + "/environment"))
	for _, path := range paths {
		info, err := os.Stat(path)
		s.Check(err)
		entries := strings.Split(s.Read(strings.TrimPrefix(path, s.Dir)), "\x00")
		i := slices.IndexFunc(entries, func(entry string) bool { return strings.Contains(entry, "ALLOT_TOKEN=") })
		if i >= 0 && info.Mode().Perm() == 0o600 {
			_, token, _ := strings.Cut(entries[i], "ALLOT_TOKEN=")
			return token
		}
	}
	s.Fatalf("no token in a private file among %v", paths)
	return ""
}

func TestSlurmsOwnWordsAreShown(t *testing.T) {
	for name, c := range map[string]struct{ settings, words string }{
		"partition": {"partition: nope", "invalid partition specified: nope"},
		"account":   {"partition: lab, account: other", "Invalid account or account/partition combination specified"},
		"pending":   {"partition: closed", "is PENDING (PartitionDown)"},
		"binary":    {"allot_path: /nowhere/allot", "with exit code 127: the node cannot run allot_path"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSlurmSandbox(t)
			s.StartPool(slurmEngine(s, c.settings))
			if name == "partition" || name == "account" {
				s.AwaitShown(c.words, "pools") // before any work waits
			}
			s.Allot("run", "-d", "--partition", "lent", "true")
			s.AwaitShown(c.words, "pools")
			s.AwaitShown(c.words, "why", "1")
			s.Allot("cancel", "1")
			s.Await("the jobs to go", func() bool { return len(slurmJobs(s)) == 0 })
		})
	}
}
