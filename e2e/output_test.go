package e2e

import (
	"bytes"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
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
func (s *sandbox) startWithTinyLogs() (server *process) {
	s.write("server.yaml", "log_limit: 64Ki")
	server = s.startServer("--config", "server.yaml")
	s.startWorker("n", "--declare", "cpus=4")
	return server
}

// startIntoPipe starts allot, and returns the other end of its stdout.
func (s *sandbox) startIntoPipe(args ...string) (*process, *os.File) {
	r, w, err := os.Pipe()
	s.check(err)
	defer w.Close()
	s.Cleanup(func() { r.Close() })
	cmd := s.command(args...)
	cmd.Stdout = w
	return s.launch(cmd), r
}

func TestAPipedRunGetsEveryByteWhateverTheCap(t *testing.T) {
	s := newSandbox(t)
	s.startWithTinyLogs()
	want := counted()
	for _, size := range []int{2000, 100_000, len(want)} { // within the log, within a window, and beyond
		if got := s.allot("run", "sh", "-c", counting+" | head -c "+strconv.Itoa(size)); got != string(want[:size]) {
			t.Errorf("got %d bytes that are not the first %d", len(got), size)
		}
	}
	logs := s.start("logs", "3").exits(1)
	before, _, _ := strings.Cut(logs.stderr(), " bytes are missing")
	missing, _ := strconv.Atoi(before[strings.LastIndexByte(before, ' ')+1:])
	mark := "\n[allot: " + strconv.Itoa(missing) + " bytes of output were cut here]\n"
	if kept := strings.Replace(logs.stdout(), mark, "", 1); len(kept)+missing != len(want) {
		t.Errorf("%d bytes are kept and %d said to be missing, of %d: %s", len(kept), missing, len(want), logs.stderr())
	}
}

func TestASlowReaderMakesTheTaskWaitThroughARestartOfTheServer(t *testing.T) {
	s := newSandbox(t)
	server := s.startWithTinyLogs()
	run, stdout := s.startIntoPipe("run", "sh", "-c", counting+"; touch done")
	got := make([]byte, 1<<20)
	_, err := io.ReadFull(stdout, got)
	s.check(err)
	server.crash()
	s.startServer("--config", "server.yaml")
	if _, err := os.Stat(s.path("done")); err == nil {
		t.Error("the task did not wait")
	}
	rest, err := io.ReadAll(stdout)
	s.check(err)
	run.exits(0)
	if !bytes.Equal(append(got, rest...), counted()) {
		t.Errorf("got %d bytes that are not the task's", len(got)+len(rest))
	}
}

func TestASlowReaderGetsWhatATeeHoldsAfterTheTaskExits(t *testing.T) {
	s := newSandbox(t)
	s.startWithTinyLogs()
	// The sort has taken in everything, and printed nothing, by the time that the script exits.
	run, stdout := s.startIntoPipe("run", "--grace", "5s", "bash", "-c", "exec > >(sort -n | tee log); "+counting)
	got := make([]byte, 1)
	_, err := io.ReadFull(stdout, got)
	s.check(err)
	time.Sleep(6 * time.Second) // the reader outlasts the grace
	rest, err := io.ReadAll(stdout)
	s.check(err)
	run.exits(0)
	if !bytes.Equal(append(got, rest...), counted()) {
		t.Errorf("got %d bytes that are not the task's", len(got)+len(rest))
	}
}

func TestAClientThatGoesLeavesTheTaskFree(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			s := newSandbox(t)
			s.startWithTinyLogs()
			run, stdout := s.startIntoPipe("run", "sh", "-c", counting)
			_, err := io.CopyN(io.Discard, stdout, 1<<20)
			s.check(err)
			run.signal(sig)
			s.allot("wait", "1")
		})
	}
}

func TestAStuckReaderDoesNotCostAStoppedTaskItsGrace(t *testing.T) {
	s := newSandbox(t)
	s.startWithTinyLogs()
	_, stdout := s.startIntoPipe("run", "--grace", "10m", "sh", "-c", "trap '"+counting+"; echo saved > checkpoint; exit' TERM; "+counting+" & wait")
	_, err := io.CopyN(io.Discard, stdout, 1<<20)
	s.check(err)
	s.allot("cancel", "1")
	s.await("the checkpoint", func() bool { return s.read("checkpoint") == "saved\n" })
}

func TestARunOfSeveralTasksFailsIfBytesAreMissing(t *testing.T) {
	s := newSandbox(t)
	s.startWithTinyLogs()
	run, stdout := s.startIntoPipe("run", "--tasks", "2", "head", "-c", "20000000", "/dev/zero")
	s.await("the job", func() bool { return s.command("wait", "1").Run() == nil })
	_, err := io.Copy(io.Discard, stdout)
	s.check(err)
	run.exits(125).says("bytes are missing")
}

func TestARunFailsIfAnEvictionRepeatedItsOutput(t *testing.T) {
	s := newSandbox(t)
	s.startWithTinyLogs()
	run := s.start("run", "sh", "-c", "echo begun; [ $ALLOT_ATTEMPT = 2 ] || exec sleep 1000").says("begun")
	s.allot("node", "drain", "n", "--evict")
	s.allot("node", "resume", "n")
	run.exits(125).says("6 bytes were printed before a restart")
	s.allot("wait", "1")
	if got := s.allot("logs", "--attempt", "2", "1"); got != "begun\n" {
		t.Errorf("the second attempt printed %q", got)
	}
}

func TestARequeuedRunIsWhole(t *testing.T) {
	s := newSandbox(t)
	s.startWithTinyLogs()
	const slices = "echo slice; [ -e checkpoint ] || { touch checkpoint; exec sleep 1000; }"
	run := s.start("run", "--time", "2s", "--on-timeout", "requeue", "sh", "-c", slices)
	run.exits(0).says("time limit of 2s").says("job 1 was requeued")
	if !strings.HasPrefix(run.stdout(), "slice\nslice\n") {
		t.Error(run)
	}
	s.start("show", "1").exits(0).says("requeued")
}

func TestRmFreesAnEndedJobsFiles(t *testing.T) {
	s := newSandbox(t)
	s.startWithTinyLogs()
	s.check(os.Mkdir(s.path("code"), 0o700))
	s.write("code/file", "text")
	submit := func(code int, command ...string) {
		cmd := s.command(append([]string{"run", "--snapshot"}, command...)...)
		cmd.Dir = s.path("code")
		s.launch(cmd).exits(code)
	}
	archives := func() []string { return s.list("home/snapshots/" + s.list("home/snapshots")[0]) }
	submit(1, "sh", "-c", "cat file; [ $ALLOT_ATTEMPT = 2 ]")
	submit(0, "-d", "sleep", "1000")
	s.start("rm", "2", "1").exits(1).says("job 2 has not ended").says("of job 1")
	s.start("logs", "1").exits(1).says("4 bytes are missing")
	if len(archives()) != 1 {
		t.Error("the snapshot of a live job is gone")
	}

	s.allot("cancel", "2")
	s.await("the cancel", func() bool { return s.show("2").State == "cancelled" })
	s.allot("rm", "2")
	if left := archives(); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
	s.start("retry", "1").exits(1).says("the snapshot of job 1 is gone")
	submit(0, "true")
	s.allot("retry", "1")
	s.allot("wait", "1")
}

func TestTheBackgroundServersLogIsRotated(t *testing.T) {
	s := newSandbox(t)
	s.allot("up")
	s.check(os.Truncate(s.path("home/allot.log"), 10<<20))
	s.await("a new file", func() bool {
		info, err := os.Stat(s.path("home/allot.log"))
		return err == nil && info.Size() < 1<<20
	})
	s.await("messages in it", func() bool {
		s.allot("run", "true")
		return strings.Contains(s.read("home/allot.log"), "job submitted")
	})
	if !strings.Contains(s.read("home/allot.log.1"), "serving") {
		t.Error("the earlier messages are gone")
	}
}
