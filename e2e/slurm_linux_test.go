//go:build integration

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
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

func (s *sandbox) slurm(command string, args ...string) string {
	s.Helper()
	return s.launch(s.peer(command, args...)).exits(0).stdout()
}

// slurmJobs returns the id of each worker's job that has not ended.
func (s *sandbox) slurmJobs() map[string]string {
	jobs := map[string]string{}
	for line := range strings.Lines(s.slurm("squeue", "--noheader", "--format=%i %j")) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if worker, _, ours := strings.Cut(name, ".lent."); ours {
			jobs[worker] = id
		}
	}
	return jobs
}

// slurmLender has settings in its block. Its setup marks workers as the sandbox's.
func (s *sandbox) slurmLender(settings string) lender {
	return lender{
		pool: fmt.Sprintf("engine: slurm\nworker: {cpus: 1, memory: 1Gi, gpu: 2}\nslurm: {poll: 1s, output: %s, setup: 'export %s=%s %s=%s TMPDIR=%s', %s}",
			s.path("tmp/slurm-%j.out"), sandboxVariable, s.dir, runVariable, filepath.Dir(binary), s.path("tmp"), settings),
		workers: func() (names []string) {
			for name := range s.slurmJobs() {
				names = append(names, name)
			}
			return names
		},
		evict: func(node string) { s.slurm("scancel", s.slurmJobs()[node]) },
	}
}

func newSlurmSandbox(t *testing.T) *sandbox {
	s := newSandbox(t)
	for dir, mode := range map[string]os.FileMode{filepath.Dir(s.dir): 0o755, s.dir: 0o755, s.path("tmp"): 0o777} { // for jobs of other users
		s.check(os.Chmod(dir, mode))
	}
	s.startSlurm(slurmSite)
	s.check(os.Chmod(s.path("slurm.conf"), 0o644))
	s.Cleanup(func() {
		// A job's slurmstepd bears no mark, and would go on calling a controller that is gone.
		s.slurm("scancel", "--user=root")
		s.slurm("scancel", "--user=nobody")
		s.await("Slurm to be empty", func() bool { return s.slurm("squeue", "--noheader") == "" })
		for _, name := range s.list("tmp") {
			if s.Failed() && strings.HasSuffix(name, ".out") {
				s.Logf("%s:\n%s", name, s.read("tmp/"+name))
			}
		}
	})
	return s
}

func TestSlurmLendsWorkers(t *testing.T) {
	s := newSlurmSandbox(t)
	s.checkBorrowing(s.slurmLender("time: 1h"))
}

func TestSlurmWorkerKeepsToItsAllocation(t *testing.T) {
	s := newSlurmSandbox(t)
	s.slurm("sbatch", "--gres=gpu:2", "--mem=10M", "--output=/dev/null", "--wrap=sleep 1000") // takes GPUs 0 and 1
	s.startPool(s.slurmLender("partition: short, user: nobody"))
	// The pool names no time, so only Slurm knows of the partition's ten minutes.
	s.allot("run", "-d", "--partition", "lent", "--time", "11m", "--cwd", "/", "true")
	s.start("run", "--partition", "lent", "--gpu", "2", "--time", "5m", "--cwd", "/", "sh", "-c",
		`echo "$(id -u) has $CUDA_VISIBLE_DEVICES of job ${SLURM_JOB_ID-none}"; until [ -e `+s.path("released")+` ]; do sleep 0.05; done`,
	).says("65534 has 2,3 of job none")

	worker := s.show("2").Attempts[0].Node
	job := s.slurmJobs()[worker]
	token := s.exportedToken(job)
	shown := s.slurm("scontrol", "--details", "show", "job", job) + s.slurm("scontrol", "write", "batch_script", job, "-")
	if !strings.Contains(shown, worker) || strings.Contains(shown+fmt.Sprint(processesIn(s.dir)), token) {
		t.Errorf("the token is in a command line or in:\n%s", shown)
	}

	s.release()
	s.allot("run", "--partition", "lent", "--time", "5m", "--cwd", "/", "true")
	s.wantHistory("1")
	s.awaitShown("never-fits", "why", "1")
	s.await("the workers to be returned", func() bool { return len(s.slurmJobs()) == 0 })
}

// exportedToken reads a job's token from the controller's own file, which others cannot.
func (s *sandbox) exportedToken(job string) string {
	s.Helper()
	paths, _ := filepath.Glob(s.path("state/hash.*/job." + job + "/environment"))
	for _, path := range paths {
		info, err := os.Stat(path)
		s.check(err)
		entries := strings.Split(s.read(strings.TrimPrefix(path, s.dir)), "\x00")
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
			s.startPool(s.slurmLender(c.settings))
			if name == "partition" || name == "account" {
				s.awaitShown(c.words, "pools") // before any work waits
			}
			s.allot("run", "-d", "--partition", "lent", "true")
			s.awaitShown(c.words, "pools")
			s.awaitShown(c.words, "why", "1")
			s.allot("cancel", "1")
			s.await("the jobs to go", func() bool { return len(s.slurmJobs()) == 0 })
		})
	}
}
