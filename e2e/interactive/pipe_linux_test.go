package interactive

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// noise returns the same bytes for the same size.
func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// byteCounter counts the bytes written to it.
type byteCounter struct{ atomic.Int64 }

func (t *byteCounter) Write(data []byte) (int, error) {
	t.Add(int64(len(data)))
	return len(data), nil
}

func TestAPipeIsExactAndBounded(t *testing.T) { pipeThroughATask(t, 32<<20) }

func pipeThroughATask(t *testing.T, size int64) {
	const mostAhead, mostMiB = 4 << 20, 100
	c := harness.New(t).StartRemoteCluster("log_limit: 32Mi")
	var fed byteCounter
	sent, received := sha256.New(), sha256.New()
	run, out := c.Laptop.StartPiped(io.TeeReader(noise(size), io.MultiWriter(sent, &fed)), "run", "-i", "sh", "-c", "echo $PPID > supervisor; cat; "+harness.UntilReleased)

	// A stream that is stuck holds up nothing else.
	c.Await("the pipe to fill", func() bool { return fed.Load() > 2<<20 })
	if said := c.Laptop.Allot("run", "echo", "meanwhile"); said != "meanwhile\n" {
		t.Errorf("another task said %q", said)
	}
	for read := int64(0); read < size; read += 1 << 20 {
		if ahead := fed.Load() - read; ahead > mostAhead {
			t.Fatalf("%d bytes are on their way", ahead)
		}
		_, err := io.CopyN(received, out, 1<<20)
		c.Check(err)
	}
	for name, pid := range map[string]int{"client": run.Pid, "server": c.Server.Pid, "worker": c.Worker.Pid, "supervisor": c.AwaitPid("supervisor")} {
		peak := c.ProcBytes(pid, "status", "VmHWM") >> 20
		t.Logf("the %s took %d MiB", name, peak)
		if peak > mostMiB {
			t.Errorf("that is more than %d", mostMiB)
		}
	}
	c.Release()
	_, err := io.Copy(received, out)
	c.Check(err)
	run.Exits(0)
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		t.Errorf("sent %x, received %x", sent.Sum(nil), received.Sum(nil))
	}
}

func TestStreamsAreExactAcrossBreaks(t *testing.T) {
	const step = 3 << 19
	for name, args := range map[string][]string{"run": {"run", "-i"}, "exec": {"exec", "-i", "1"}} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t).StartRemoteCluster("log_limit: 1Mi")
			c.Laptop.Allot("run", "-d", "sh", "-c", harness.UntilReleased)
			line := startProxy(c.TLSServer)
			breaks := []func(){
				line.cut,
				func() { c.Server.Crash(); c.RestartServer() },
				func() { c.Worker.Crash(); c.RestartWorker() },
				func() { c.Server.Signal(syscall.SIGTERM); c.Server.Exits(0); c.RestartServer() },
				func() { c.Worker.Signal(syscall.SIGTERM); c.Worker.Exits(0); c.RestartWorker() },
				line.cut,
			}
			size := int64(step * (len(breaks) + 1))
			laptop := c.OtherMachine("laptop", "ALLOT_SERVER="+line.URL, "ALLOT_TOKEN="+c.Token)
			run, out := laptop.StartPiped(noise(size), append(args, "sh", "-c", "tee /dev/stderr; exit 3")...)
			var got bytes.Buffer
			for _, interrupt := range breaks {
				_, err := io.CopyN(&got, out, step)
				c.Check(err)
				interrupt()
			}
			_, err := io.Copy(&got, out)
			c.Check(err)
			want, _ := io.ReadAll(noise(size))
			run.Exits(3)
			if !bytes.Equal(got.Bytes(), want) {
				t.Errorf("stdout has %d bytes, and not the %d that were sent", got.Len(), size)
			}
			// allot's own notes come between the task's, each on a line of its own.
			flat := strings.NewReplacer("\n", "").Replace
			if rest := regexp.MustCompile(`allot: [ -~]*\n`).ReplaceAllString(run.Stderr(), ""); flat(rest) != flat(string(want)) {
				t.Errorf("stderr has %d bytes, and not the %d that were sent", len(rest), size)
			}
		})
	}
}

func TestAPipesJobSurvivesItsClient(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	keys, typing, err := os.Pipe()
	c.Check(err)
	defer keys.Close()
	defer typing.Close()
	run := c.Laptop.StartWithInput(keys, "run", "-i", "sh", "-c", `read a; echo "got $a"; read b; head -c 3000000 /dev/zero; echo "got $b"; exit 4`)
	fmt.Fprintln(typing, "one")
	run.Says("got one")
	second := c.Laptop.StartWithInput(strings.NewReader("unwanted\n"), "attach", "1").Says("only follows").Says("got one")
	second.Signal(syscall.SIGINT)
	second.Exits(130)
	run.Signal(syscall.SIGHUP)
	run.Says("`allot attach 1`").Exits(129)
	if out := c.Laptop.StartWithInput(strings.NewReader("two\n"), "attach", "1").Exits(4).Stdout(); out != "got one\n"+strings.Repeat("\x00", 3000000)+"got two\n" {
		t.Errorf("attach printed %d bytes: %.40q", len(out), out)
	}
}

func TestAJobDoesNotWaitForAClientThatHasGone(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	for sig, size := range map[syscall.Signal]string{syscall.SIGHUP: "3000000", syscall.SIGKILL: "100"} {
		run := c.Laptop.Start("run", "-i", "sh", "-c", "cat; echo up; until [ -e go"+size+" ]; do sleep 0.05; done; head -c "+size+" /dev/zero").Says("up")
		run.Signal(sig)
		<-run.Exited
		c.Write("go"+size, "")
		c.Laptop.Allot("wait", "last")
	}
}

func TestAStalledReaderCannotKeepACancelledJob(t *testing.T) {
	const size = 1<<20 + 32<<10 // it fits the stream and a pipe, so the task exits
	for limit, whole := range map[string]bool{"256Mi": true, "4Ki": false} {
		t.Run(limit, func(t *testing.T) {
			s := harness.New(t)
			s.Write("server.yaml", "log_limit: "+limit)
			s.Allot("up", "--declare", "cpus=1", "--config", "server.yaml")
			run, out := s.StartPiped(noise(size), "run", "-i", "sh", "-c", "cat; echo $$ > pid")
			_, err := out.Read(make([]byte, 1))
			s.Check(err)
			pid := s.AwaitPid("pid")
			s.Await("the task to exit", func() bool { return !harness.Alive(pid) })
			s.Allot("cancel", "1")
			s.Await("the job to end", func() bool { return s.Show("1").State == "cancelled" })
			rest, err := io.ReadAll(out)
			s.Check(err)
			run.Exits(1)
			if whole && len(rest) != size-1 || len(rest) != size-1 && !strings.Contains(run.Stderr(), "missing") {
				t.Errorf("%d of %d bytes came: %s", len(rest)+1, size, run)
			}
		})
	}
}

func TestAStalledReaderCannotKeepAJobPastItsTimeLimit(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=1")
	_, out := s.StartPiped(strings.NewReader("go\n"), "run", "-i", "--time", "2s", "sh", "-c", "read go; head -c 500000 /dev/zero")
	_, _ = out.Read(make([]byte, 1)) // on a slow machine the limit comes first
	s.Await("the job to end", func() bool { return s.Show("1").State != "running" })
}

func TestInputThatIsNotPassedOnGetsAWarning(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=4")
	s.Write("data", "a line\n")
	file, err := os.Open(s.Path("data"))
	s.Check(err)
	defer file.Close()
	silent, writer, err := os.Pipe()
	s.Check(err)
	defer silent.Close()
	defer writer.Close()
	for name, test := range map[string]struct {
		stdin io.Reader
		args  []string
		warns bool
	}{
		"a pipe":         {strings.NewReader("data"), []string{"cat"}, true},
		"a file":         {file, []string{"-d", "cat"}, true},
		"/dev/null":      {nil, []string{"cat"}, false},
		"an empty pipe":  {strings.NewReader(""), []string{"cat"}, false},
		"a silent pipe":  {silent, []string{"cat"}, false},
		"a job on stdin": {strings.NewReader("command: [cat]"), []string{"-f", "-"}, false},
		"-i":             {strings.NewReader("data"), []string{"-i", "true"}, false},
	} {
		run := s.StartWithInput(test.stdin, append([]string{"run"}, test.args...)...).Exits(0)
		if warned := strings.Contains(run.Stderr(), "add -i"); warned != test.warns {
			t.Errorf("%s: %s", name, run)
		}
	}
	late := s.StartWithInput(silent, "run", "sh", "-c", "echo up; "+harness.UntilReleased).Says("up")
	fmt.Fprintln(writer, "late")
	late.Says("add -i")
	s.StartWithInput(file, "exec", "last", "cat").Exits(0).Says("add -i")
	if rest, _ := io.ReadAll(file); string(rest) != "a line\n" {
		t.Errorf("only %q is left of the file", rest)
	}
}
