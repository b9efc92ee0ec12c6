package e2e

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
)

// noise returns the same bytes for the same size.
func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// tally counts the bytes written to it.
type tally struct{ atomic.Int64 }

func (t *tally) Write(data []byte) (int, error) {
	t.Add(int64(len(data)))
	return len(data), nil
}

// pipe starts allot with a stdin, and returns its stdout, which it can write only as that is read.
func (s *sandbox) pipe(stdin io.Reader, args ...string) (*process, *os.File) {
	s.Helper()
	r, w, err := os.Pipe()
	s.check(err)
	defer w.Close()
	s.Cleanup(func() { _ = r.Close() })
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout = stdin, w
	return s.launch(cmd), r
}

func (s *sandbox) feed(stdin io.Reader, args ...string) *process {
	s.Helper()
	cmd := s.command(args...)
	cmd.Stdin = stdin
	return s.launch(cmd)
}

func TestAPipeIsExactAndBounded(t *testing.T) { pipeThroughATask(t, 32<<20) }

func pipeThroughATask(t *testing.T, size int64) {
	const mostAhead, mostMiB = 4 << 20, 100
	c := newSandbox(t).farCluster("log_limit: 32Mi")
	var fed tally
	sent, received := sha256.New(), sha256.New()
	run, out := c.laptop.pipe(io.TeeReader(noise(size), io.MultiWriter(sent, &fed)), "run", "-i", "sh", "-c", "echo $PPID > supervisor; cat; "+hold)

	// A stream that is stuck holds up nothing else.
	c.await("the pipe to fill", func() bool { return fed.Load() > 2<<20 })
	if said := c.laptop.allot("run", "echo", "meanwhile"); said != "meanwhile\n" {
		t.Errorf("another task said %q", said)
	}
	for read := int64(0); read < size; read += 1 << 20 {
		if ahead := fed.Load() - read; ahead > mostAhead {
			t.Fatalf("%d bytes are on their way", ahead)
		}
		_, err := io.CopyN(received, out, 1<<20)
		c.check(err)
	}
	for name, pid := range map[string]int{"client": run.Process.Pid, "server": c.server.Process.Pid, "worker": c.worker.Process.Pid, "supervisor": c.awaitPid("supervisor")} {
		peak := c.procBytes(pid, "status", "VmHWM") >> 20
		t.Logf("the %s took %d MiB", name, peak)
		if peak > mostMiB {
			t.Errorf("that is more than %d", mostMiB)
		}
	}
	c.release()
	_, err := io.Copy(received, out)
	c.check(err)
	run.exits(0)
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		t.Errorf("sent %x, received %x", sent.Sum(nil), received.Sum(nil))
	}
}

func TestStreamsAreExactAcrossBreaks(t *testing.T) {
	const step = 3 << 19
	for name, args := range map[string][]string{"run": {"run", "-i"}, "exec": {"exec", "-i", "1"}} {
		t.Run(name, func(t *testing.T) {
			c := newSandbox(t).farCluster("log_limit: 1Mi")
			c.laptop.allot("run", "-d", "sh", "-c", hold)
			line := c.cable()
			breaks := []func(){
				line.cut,
				func() { c.server.crash(); c.serveAgain() },
				func() { c.worker.crash(); c.joinAgain() },
				func() { c.server.signal(syscall.SIGTERM); c.server.exits(0); c.serveAgain() },
				func() { c.worker.signal(syscall.SIGTERM); c.worker.exits(0); c.joinAgain() },
				line.cut,
			}
			size := int64(step * (len(breaks) + 1))
			laptop := c.elsewhere("laptop", "ALLOT_SERVER="+line.url, "ALLOT_TOKEN="+c.token)
			run, out := laptop.pipe(noise(size), append(args, "sh", "-c", "tee /dev/stderr; exit 3")...)
			var got bytes.Buffer
			for _, interrupt := range breaks {
				_, err := io.CopyN(&got, out, step)
				c.check(err)
				interrupt()
			}
			_, err := io.Copy(&got, out)
			c.check(err)
			want, _ := io.ReadAll(noise(size))
			run.exits(3)
			if !bytes.Equal(got.Bytes(), want) {
				t.Errorf("stdout has %d bytes, and not the %d that were sent", got.Len(), size)
			}
			// allot's own notes come between the task's, each on a line of its own.
			flat := strings.NewReplacer("\n", "").Replace
			if rest := regexp.MustCompile(`allot: [ -~]*\n`).ReplaceAllString(run.stderr(), ""); flat(rest) != flat(string(want)) {
				t.Errorf("stderr has %d bytes, and not the %d that were sent", len(rest), size)
			}
		})
	}
}

func TestAPipesJobSurvivesItsClient(t *testing.T) {
	c := newSandbox(t).farCluster("")
	keys, typing, err := os.Pipe()
	c.check(err)
	defer keys.Close()
	defer typing.Close()
	run := c.laptop.feed(keys, "run", "-i", "sh", "-c", `read a; echo "got $a"; read b; head -c 3000000 /dev/zero; echo "got $b"; exit 4`)
	fmt.Fprintln(typing, "one")
	run.says("got one")
	second := c.laptop.feed(strings.NewReader("unwanted\n"), "attach", "1").says("only follows").says("got one")
	second.signal(syscall.SIGINT)
	second.exits(130)
	run.signal(syscall.SIGHUP)
	run.says("`allot attach 1`").exits(129)
	if out := c.laptop.feed(strings.NewReader("two\n"), "attach", "1").exits(4).stdout(); out != "got one\n"+strings.Repeat("\x00", 3000000)+"got two\n" {
		t.Errorf("attach printed %d bytes: %.40q", len(out), out)
	}

	// Nor does a job wait for a client that has hung up, or end any later for one that was killed.
	for sig, size := range map[syscall.Signal]string{syscall.SIGHUP: "3000000", syscall.SIGKILL: "100"} {
		run := c.laptop.start("run", "-i", "sh", "-c", "cat; echo up; until [ -e go"+size+" ]; do sleep 0.05; done; head -c "+size+" /dev/zero").says("up")
		run.signal(sig)
		<-run.exited
		c.write("go"+size, "")
		c.laptop.allot("wait", "last")
	}
}

func TestAStalledReaderCannotKeepACancelledJob(t *testing.T) {
	const size = 1<<20 + 32<<10 // it fits the stream and a pipe, so the task exits
	for limit, whole := range map[string]bool{"256Mi": true, "4Ki": false} {
		t.Run(limit, func(t *testing.T) {
			s := newSandbox(t)
			s.write("server.yaml", "log_limit: "+limit)
			s.allot("up", "--declare", "cpus=1", "--config", "server.yaml")
			run, out := s.pipe(noise(size), "run", "-i", "sh", "-c", "cat; echo $$ > pid")
			_, err := out.Read(make([]byte, 1))
			s.check(err)
			pid := s.awaitPid("pid")
			s.await("the task to exit", func() bool { return !alive(pid) })
			s.allot("cancel", "1")
			s.await("the job to end", func() bool { return s.show("1").State == "cancelled" })
			rest, err := io.ReadAll(out)
			s.check(err)
			run.exits(1)
			if whole && len(rest) != size-1 || len(rest) != size-1 && !strings.Contains(run.stderr(), "missing") {
				t.Errorf("%d of %d bytes came: %s", len(rest)+1, size, run)
			}
		})
	}
}

func TestAStalledReaderCannotKeepAJobPastItsTimeLimit(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "cpus=1")
	_, out := s.pipe(strings.NewReader("go\n"), "run", "-i", "--time", "2s", "sh", "-c", "read go; head -c 500000 /dev/zero")
	_, _ = out.Read(make([]byte, 1)) // on a slow machine the limit comes first
	s.await("the job to end", func() bool { return s.show("1").State != "running" })
}

func TestInputThatIsNotPassedOnGetsAWarning(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "cpus=4")
	s.write("data", "a line\n")
	file, err := os.Open(s.path("data"))
	s.check(err)
	defer file.Close()
	silent, writer, err := os.Pipe()
	s.check(err)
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
		run := s.feed(test.stdin, append([]string{"run"}, test.args...)...).exits(0)
		if warned := strings.Contains(run.stderr(), "add -i"); warned != test.warns {
			t.Errorf("%s: %s", name, run)
		}
	}
	late := s.feed(silent, "run", "sh", "-c", "echo up; "+hold).says("up")
	fmt.Fprintln(writer, "late")
	late.says("add -i")
	s.feed(file, "exec", "last", "cat").exits(0).says("add -i")
	if rest, _ := io.ReadAll(file); string(rest) != "a line\n" {
		t.Errorf("only %q is left of the file", rest)
	}
}
