package files

import (
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

const untilReleased = `until [ -e $0/released ]; do sleep 0.05; done`

func TestTheNextAttemptStartsWithItsFiles(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("a", "--declare", "cpus=1")
	submit(s, `case $ALLOT_ATTEMPT in
		1) rm given; mkdir d; touch d/old; trap 'echo saved >checkpoint; exit 1' TERM; echo ready; sleep 600 & wait;;
		2) echo $(ls . d) $(cat checkpoint); rm -r d; echo file >d; exit 1;;
		3) echo $(ls); rm checkpoint d; exit 1;;
		4) echo "[$(ls)]";;
	esac`, "--retries", "1")
	s.AwaitShown("ready", "logs", "1")
	s.StartWorker("b", "--declare", "cpus=1")
	s.Allot("node", "drain", "a", "--evict")
	s.Start("wait", "1").Exits(1)
	s.Allot("retry", "1")
	s.Allot("wait", "1")
	s.WantAttempts("1", "a:evicted", "b:failed", "b:failed", "b:succeeded")
	s.WantOutput("ready\n.: checkpoint d d: old saved\ncheckpoint d\n[]\n", "logs", "1")
	s.WantOutput("", "fetch", "1", "--list")
	awaitMatches(s, "home/snapshots/files/*/*", 0)
}

func TestAGangResumesFromAnyMembersCheckpoint(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("n", "--declare", "cpus=2")
	submit(s, `echo $ALLOT_TASK $(cat checkpoint own 2>/dev/null); echo own$ALLOT_TASK >own
		if [ $ALLOT_TASK = 0 ]; then echo step$ALLOT_ATTEMPT >checkpoint; fi
		allot barrier >/dev/null; test $ALLOT_ATTEMPT = 3`, "--gang", "--tasks", "2", "--retries", "2")
	s.Allot("wait", "1")
	s.WantOutput("1\n1 step1 own1\n1 step2 own1\n", "logs", "1.1")
	if list := s.Allot("fetch", "1.1", "--list"); strings.Contains(list, "checkpoint") {
		t.Errorf("a member has kept another's file:\n%s", list)
	}
}

func TestOutputsInPlaceAreRestoredUnlessNewer(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("n", "--declare", "cpus=1")
	s.Start("run", "--outputs", "*.pt", "sh", "-c", "cat a.pt b.pt && exit; echo a >a.pt; echo b >b.pt; touch -d 2020-01-01 b.pt; exit 1").Exits(1)
	s.Check(os.Remove(s.Path("a.pt")))
	s.Write("b.pt", "newer\n")
	s.Allot("retry", "1")
	s.Allot("wait", "1")
	s.WantOutput("a\nnewer\n", "logs", "1", "--attempt", "2")
}

func TestWhatCannotBeStoredStaysOnItsNode(t *testing.T) {
	s, worker := startWithLittleRoom(t)
	submit(s, `head -c 50000 /dev/urandom >model`)
	s.Allot("wait", "1")
	submit(s, `ls; head -c 50000 /dev/urandom >model$ALLOT_ATTEMPT; test $ALLOT_ATTEMPT = 2`)
	s.Start("wait", "2").Exits(1).Says("no room for").Says("stay on node n in " + s.Path("home/workers/n/copies"))
	s.Refuses(1, "stay on node n", "fetch", "2")

	// They outlast the worker, and the task goes on with them on that node.
	s.CrashWorker("n", worker)
	s.StartWorker("n", "--declare", "cpus=1")
	s.Allot("retry", "2")
	s.Allot("wait", "2")
	s.WantOutput("given\nmodel1\n", "logs", "2", "--attempt", "2")
	left := harness.Query[struct {
		Files struct {
			NotStored []struct{ Dir string } `json:"not_stored"`
		}
	}](s, "show", "2").Files.NotStored
	if len(left) != 1 || len(matches(s, "home/workers/n/copies/*/model[12]")) != 2 {
		t.Fatalf("the job says %v, and the node has %v", left, matches(s, "home/workers/n/copies/*/*"))
	}

	s.Allot("rm", "1", "2")
	awaitMatches(s, "home/workers/n/copies/*", 0)
	submit(s, `head -c 50000 /dev/urandom >model`)
	s.Start("wait", "3").Exits(0).Says("kept 1 file")
}

func TestWhatStayedOnItsNodeIsStoredOnceThereIsRoom(t *testing.T) {
	s, worker := startWithLittleRoom(t)
	submit(s, `head -c 50000 /dev/urandom >model`)
	submit(s, `head -c 50000 /dev/urandom >model; echo done >log`)
	s.Start("wait", "2").Exits(0).Says("stay on node n")
	s.Allot("rm", "1")
	s.CrashWorker("n", worker)
	s.StartWorker("n", "--declare", "cpus=1")
	s.AwaitShown("kept 2 files", "show", "2")
	wantFetched(s, "2", "log", "done\n")
	awaitMatches(s, "home/workers/n/copies/*", 0)
}

func TestALaterStageIsNotGivenAnOlderModelForOneThatWasNotStored(t *testing.T) {
	s, _ := startWithLittleRoom(t)
	s.Write("job.yaml", `stages:
- {name: fit, outputs: [model], retries: 1, command: [sh, -c, 'test -e model || { echo early >model; exit 1; }; seq 50000 >model']}
- {name: pick, after: [fit], command: [sh, -c, 'ls $ALLOT_INPUTS']}`)
	s.Start("run", "-f", "job.yaml").Exits(0).Says("stay on node n")
	s.WantOutput("results.json\n", "logs", "1.pick.0")
}

func TestFilesGoWithTheirJob(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "retention: 1s")
	s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "cpus=2")
	submit(s, `echo {index} >model; test {index} = 0 || `+untilReleased, "--tasks", "2")
	awaitMatches(s, "home/snapshots/files/*/*", 1)
	s.Release()
	s.Await("the job's removal", func() bool { return s.Command("show", "1").Run() != nil })
	awaitMatches(s, "home/snapshots/files/*/*", 0)
}
