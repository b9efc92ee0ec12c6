package jobs

import (
	"bytes"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// counting prints several windows of a stream, with no two lines alike.
const counting = "seq 1 800000"

func counted() []byte {
	var text []byte
	for i := int64(1); i <= 800_000; i++ {
		text = append(strconv.AppendInt(text, i, 10), '\n')
	}
	return text
}

// startWithTinyLogs starts a cluster whose logs keep almost nothing.
func startWithTinyLogs(s *harness.Sandbox) (server *harness.Process) {
	s.Write("server.yaml", "log_limit: 64Ki")
	server = s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "cpus=4")
	return server
}

func TestAPipedRunGetsEveryByteWhateverTheCap(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	want := counted()
	for _, size := range []int{2000, 100_000, len(want)} { // within the log, within a window, and beyond
		if got := s.Allot("run", "sh", "-c", counting+" | head -c "+strconv.Itoa(size)); got != string(want[:size]) {
			t.Errorf("got %d bytes that are not the first %d", len(got), size)
		}
	}
}

func TestACutLogSaysHowManyBytesAreMissing(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	s.Allot("run", "sh", "-c", counting)
	want := counted()
	logs := s.Start("logs", "1").Exits(1)
	before, _, _ := strings.Cut(logs.Stderr(), " bytes are missing")
	missing, _ := strconv.Atoi(before[strings.LastIndexByte(before, ' ')+1:])
	mark := "\n[allot: " + strconv.Itoa(missing) + " bytes of output were cut here]\n"
	if kept := strings.Replace(logs.Stdout(), mark, "", 1); len(kept)+missing != len(want) {
		t.Errorf("%d bytes are kept and %d said to be missing, of %d: %s", len(kept), missing, len(want), logs.Stderr())
	}
}

func TestASlowReaderMakesTheTaskWaitThroughARestartOfTheServer(t *testing.T) {
	s := harness.New(t)
	server := startWithTinyLogs(s)
	run, stdout := s.StartPiped(nil, "run", "sh", "-c", counting+"; touch done")
	got := make([]byte, 1<<20)
	_, err := io.ReadFull(stdout, got)
	s.Check(err)
	server.Crash()
	s.StartServer("--config", "server.yaml")
	if _, err := os.Stat(s.Path("done")); err == nil {
		t.Error("the task did not wait")
	}
	rest, err := io.ReadAll(stdout)
	s.Check(err)
	run.Exits(0)
	if !bytes.Equal(append(got, rest...), counted()) {
		t.Errorf("got %d bytes that are not the task's", len(got)+len(rest))
	}
}

func TestASlowReaderGetsWhatATeeHoldsAfterTheTaskExits(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	// The sort has taken in everything, and printed nothing, by the time that the script exits.
	run, stdout := s.StartPiped(nil, "run", "--grace", "5s", "bash", "-c", "exec > >(sort -n | tee log); "+counting)
	got := make([]byte, 1)
	_, err := io.ReadFull(stdout, got)
	s.Check(err)
	time.Sleep(6 * time.Second) // the reader outlasts the grace
	rest, err := io.ReadAll(stdout)
	s.Check(err)
	run.Exits(0)
	if !bytes.Equal(append(got, rest...), counted()) {
		t.Errorf("got %d bytes that are not the task's", len(got)+len(rest))
	}
}

func TestAClientThatGoesLeavesTheTaskFree(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			s := harness.New(t)
			startWithTinyLogs(s)
			run, stdout := s.StartPiped(nil, "run", "sh", "-c", counting)
			_, err := io.CopyN(io.Discard, stdout, 1<<20)
			s.Check(err)
			run.Signal(sig)
			s.Allot("wait", "1")
		})
	}
}

func TestAStuckReaderDoesNotCostAStoppedTaskItsGrace(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	_, stdout := s.StartPiped(nil, "run", "--grace", "10m", "sh", "-c", "trap '"+counting+"; echo saved > checkpoint; exit' TERM; "+counting+" & wait")
	_, err := io.CopyN(io.Discard, stdout, 1<<20)
	s.Check(err)
	s.Allot("cancel", "1")
	s.Await("the checkpoint", func() bool { return s.Read("checkpoint") == "saved\n" })
}

func TestARunOfSeveralTasksFailsIfBytesAreMissing(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	run, stdout := s.StartPiped(nil, "run", "--tasks", "2", "head", "-c", "20000000", "/dev/zero")
	s.Await("the job", func() bool { return s.Command("wait", "1").Run() == nil })
	_, err := io.Copy(io.Discard, stdout)
	s.Check(err)
	run.Exits(125).Says("bytes are missing")
}

func TestARunFailsIfAnEvictionRepeatedItsOutput(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	run := s.Start("run", "sh", "-c", "echo begun; [ $ALLOT_ATTEMPT = 2 ] || exec sleep 1000").Says("begun")
	s.Allot("node", "drain", "n", "--evict")
	s.Allot("node", "resume", "n")
	run.Exits(125).Says("6 bytes were printed before a restart")
	s.Allot("wait", "1")
	if got := s.Allot("logs", "--attempt", "2", "1"); got != "begun\n" {
		t.Errorf("the second attempt printed %q", got)
	}
}

func TestARunThatGoesOnAfterAnEvictionSucceeds(t *testing.T) {
	const once = "[ -e step ] || { echo 5 >step; echo ready >&2; exec sleep 1000; }"
	for name, args := range map[string][]string{
		"from a shared disk": {"run", "sh", "-c", "echo from step $(cat step); " + once},
		"from its files":     {"run", "--outputs", "step", "sh", "-c", "echo begun; " + once},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			startWithTinyLogs(s)
			run := s.Start(args...).Says("ready")
			s.Allot("node", "drain", "n", "--evict")
			s.Allot("node", "resume", "n")
			run.Exits(0).Says("was evicted")
		})
	}
}

func TestARequeuedRunIsWhole(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	const slices = "echo slice; [ -e checkpoint ] || { touch checkpoint; exec sleep 1000; }"
	run := s.Start("run", "--time", "2s", "--on-timeout", "requeue", "sh", "-c", slices)
	run.Exits(0).Says("time limit of 2s").Says("job 1 was requeued")
	if !strings.HasPrefix(run.Stdout(), "slice\nslice\n") {
		t.Error(run)
	}
	s.Start("show", "1").Exits(0).Says("requeued")
}

func TestRmFreesAnEndedJobsFiles(t *testing.T) {
	s := harness.New(t)
	startWithTinyLogs(s)
	s.Check(os.Mkdir(s.Path("code"), 0o700))
	s.Write("code/file", "text")
	submit := func(code int, command ...string) {
		cmd := s.Command(append([]string{"run", "--snapshot"}, command...)...)
		cmd.Dir = s.Path("code")
		s.Launch(cmd).Exits(code)
	}
	archives := func() []string { return s.List("home/snapshots/" + s.List("home/snapshots")[0]) }
	submit(1, "sh", "-c", "cat file; [ $ALLOT_ATTEMPT = 2 ]")
	submit(0, "-d", "sleep", "1000")
	s.Start("rm", "2", "1").Exits(1).Says("job 2 has not ended").Says("of job 1")
	s.Start("logs", "1").Exits(1).Says("4 bytes are missing")
	if len(archives()) != 1 {
		t.Error("the snapshot of a live job is gone")
	}

	s.Allot("cancel", "2")
	s.Await("the cancel", func() bool { return s.Show("2").State == "cancelled" })
	s.Allot("rm", "2")
	if left := archives(); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
	s.Start("retry", "1").Exits(1).Says("the snapshot of job 1 is gone")
	submit(0, "true")
	s.Allot("retry", "1")
	s.Allot("wait", "1")
}
