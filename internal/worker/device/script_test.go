package device

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/spark"
)

const printsOneGPU = `echo '{"name": "gpu", "addresses": ["0"]}'`

var scriptOptions = Options{Conf: gpuConf("amount=1", "discoveryScript=gpu.sh")}

func TestBadScripts(t *testing.T) {
	for name, c := range map[string]struct {
		body string
		want []string
	}{
		"fails":   {"echo half; echo no driver >&2; exit 3", []string{"exit status 3", "`half`, and `no driver` on stderr"}},
		"killed":  {"kill -9 $$", []string{"signal: killed", "printed nothing"}},
		"silent":  {"", []string{"it is empty"}},
		"rubbish": {`printf 'a\033[2Jb'`, []string{"not JSON", `"a\x1b[2Jb"`}},
		"endless": {"yes", []string{"larger than the limit of 1 MiB", `"y\ny\n`}},
		"wordy":   {"seq 9999 >&2; exit 1", []string{`"1\n2\n`, `9998\n9999" on stderr`}},
		"too few": {`echo '{"name": "gpu", "adresses": [0]}'`, []string{"gives 0", "adresses"}},
	} {
		t.Run(name, func(t *testing.T) {
			bareHost(t)
			writeScript(t, "gpu.sh", c.body)
			_, err := Discover(t.Context(), scriptOptions)
			expect.Error(t, err, append(c.want, "discovery script gpu.sh")...)
			if len(err.Error()) > 2000 {
				t.Errorf("the error is %d bytes long", len(err.Error()))
			}
		})
	}
}

func TestOddButGoodScripts(t *testing.T) {
	for name, text := range map[string]string{
		"no #! line":      printsOneGPU,
		"byte-order mark": "#!/bin/sh\nprintf '\\357\\273\\277'; " + printsOneGPU,
		"much on stderr":  "#!/bin/sh\nPATH=/usr/bin:/bin; seq 400000 >&2; " + printsOneGPU,
		"reads its input": "#!/bin/sh\nread line; " + printsOneGPU,
	} {
		t.Run(name, func(t *testing.T) {
			bareHost(t)
			expect.OK(t, os.WriteFile("gpu.sh", []byte(text), 0o755))
			wantAddresses(t, discover(t, scriptOptions).Capacity, addresses{"gpu": {"0"}})
		})
	}
}

func TestScriptWithCRLF(t *testing.T) {
	bareHost(t)
	expect.OK(t, os.WriteFile("gpu.sh", []byte("#!/bin/sh\r\n"+printsOneGPU+"\r\n"), 0o755))
	_, err := Discover(t.Context(), scriptOptions)
	expect.Error(t, err, "gpu.sh", "CRLF")
}

func TestScriptIsNotLookedUpInPath(t *testing.T) {
	bareHost(t)
	writeScript(t, "gpu.sh", printsOneGPU)
	t.Chdir(t.TempDir())
	_, err := Discover(t.Context(), scriptOptions)
	expect.Error(t, err, "gpu.sh: the file does not exist")
}

func TestScriptThatHangs(t *testing.T) {
	bareHost(t)
	writeScript(t, "gpu.sh", "sleep 600")
	f := finder{component: spark.Worker, limits: limits{time: 100 * time.Millisecond, outputMiB: 1}}
	_, err := f.discover(t.Context(), scriptOptions)
	expect.Error(t, err, "gpu.sh", "did not finish within the limit of 100ms")
}

// watchChild returns shell code that starts a child which ignores SIGTERM, and
// channels that are closed when the script has got that far and when both are gone.
func watchChild(t *testing.T) (code string, started, gone chan struct{}) {
	t.Helper()
	expect.OK(t, syscall.Mkfifo("fifo", 0o600))
	started, gone = make(chan struct{}), make(chan struct{})
	go func() {
		fifo, err := os.Open("fifo")
		if err != nil {
			return
		}
		defer fifo.Close()
		_, _ = fifo.Read(make([]byte, 1))
		close(started)
		_, _ = io.Copy(io.Discard, fifo)
		close(gone)
	}()
	return "trap '' TERM; exec 3>fifo; sleep 600 & echo >&3; ", started, gone
}

func await(t *testing.T, event <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(time.Minute):
		t.Fatalf("timed out waiting for %s", what)
	}
}

func TestStoppedScriptLeavesNoChild(t *testing.T) {
	bareHost(t)
	code, started, gone := watchChild(t)
	writeScript(t, "gpu.sh", "echo probing; "+code+"wait")
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-started; cancel() }()
	_, err := Discover(ctx, scriptOptions)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	expect.Error(t, err, "`probing`")
	await(t, gone, "the child to end")
}

func TestFinishedScriptLeavesNoChild(t *testing.T) {
	bareHost(t)
	code, _, gone := watchChild(t)
	writeScript(t, "gpu.sh", code+printsOneGPU)
	wantAddresses(t, discover(t, scriptOptions).Capacity, addresses{"gpu": {"0"}})
	await(t, gone, "the child to end")
}
