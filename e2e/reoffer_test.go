package e2e

import (
	"slices"
	"syscall"
	"testing"
)

func TestWorkerWithNewFlagsEndsNoTask(t *testing.T) {
	for name, test := range map[string]struct{ flags, fitsOnlyThen []string }{
		"another partition": {[]string{"--partition", "other"}, []string{"--partition", "other"}},
		"fewer GPUs":        {[]string{"--declare", "gpu=7,", "--label", "new=1"}, []string{"--require", "new=1"}},
		"fewer CPUs":        {[]string{"--declare", "cpus=1", "--label", "new=1"}, []string{"--require", "new=1"}},
		"less memory":       {[]string{"--declare", "memory=1Gi", "--label", "new=1"}, []string{"--require", "new=1"}},
		"other users":       {[]string{"--allow-users", "nobody", "--label", "new=1"}, []string{"--require", "new=1"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.startServer()
			flags := []string{"--declare", "gpu=2", "--declare", "cpus=4", "--declare", "memory=4Gi"}
			worker := s.startWorker("a", flags...)
			s.allot("run", "-d", "--gpu", "2", "--cpus", "2", "--memory", "2Gi", "sh", "-c", "echo $$ > pid; "+hold)
			s.awaitPid("pid")
			worker.signal(syscall.SIGTERM)
			worker.exits(0)

			s.start(slices.Concat([]string{"worker", "--node-name", "a"}, flags, test.flags)...).says("joined")
			s.allot(slices.Concat([]string{"run", "-d", "--wait-for-nodes"}, test.fitsOnlyThen, []string{"true"})...)
			s.wantHistory("1", "a:running")
			s.release()
			s.allot("wait", "1", "2")
			s.wantHistory("1", "a:succeeded")
		})
	}
}
