package supervise

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

const exited = wire.Ending_ENDING_EXITED

func TestLaunch(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("bin/tool", "#!/bin/sh\necho tool", 0o755)
	r.write("shadow/tool", "", 0o644)
	r.write("plain", `echo "plain $1"`, 0o755)
	r.write("crlf", "#!/bin/sh\r\necho\r\n", 0o755)
	expect.OK(t, unix.Mkfifo(filepath.Join(r.dir, "fifo"), 0o600))
	for _, test := range []struct {
		name           string
		args, env      []string
		dir, output    string
		code           int32
		stdout, stderr string
		note           string
	}{
		{name: "streams and code", args: []string{"sh", "-c", "cat; echo out; echo err >&2; exit 7"}, code: 7, stdout: "out\n", stderr: "err\n"},
		{name: "signal", args: []string{"sh", "-c", "kill -9 $$"}, code: 137},
		{name: "kill 0", args: []string{"sh", "-c", "kill 0"}, code: 143},
		{name: "arguments", args: []string{"printf", "[%s]", "", "a b", "$X", `{"k": 1}`}, stdout: `[][a b][$X][{"k": 1}]`},
		{name: "the task's PATH", args: []string{"tool"}, env: []string{"PATH=/nowhere:shadow:bin"}, stdout: "tool\n"},
		{name: "no PATH", args: []string{"true"}, env: []string{}},
		{name: "no #!", args: []string{"./plain", "x"}, stdout: "plain x\n"},
		{name: "unknown", args: []string{"tool"}, code: 127, note: `cannot run "tool": command not found`},
		{name: "a file that is there", args: []string{"plain"}, code: 127, note: "write `./plain`"},
		{name: "missing", args: []string{"./tool"}, code: 127, note: "file not found"},
		{name: "not executable", args: []string{"tool"}, env: []string{"PATH=shadow"}, code: 126, note: "shadow/tool: permission denied"},
		{name: "a folder", args: []string{"./bin"}, code: 126, note: "is a directory"},
		{name: "interpreter", args: []string{"./crlf"}, code: 127, note: "Windows line ending"},
		{name: "huge argument", args: []string{"true", strings.Repeat("x", 1<<20)}, code: 126, note: "argument list too long"},
		{name: "no directory", args: []string{"true"}, dir: "/gone", code: 126, note: "cannot enter the directory"},
		{name: "bad output", args: []string{"true"}, output: "plain/log", code: 126, note: `cannot open the output file "plain/log"`},
		{name: "unread FIFO", args: []string{"true"}, output: "fifo", code: 126, note: "cannot open the output file"},
	} {
		order := r.order(test.args...)
		order.Launch.Dir += test.dir
		order.Launch.Output = test.output
		if test.env != nil {
			order.Launch.Env = test.env
		}
		result := r.run(order)
		r.want(result, exited, test.code)
		if test.note != "" {
			test.stderr = "allot: " + result.Note + "\n"
		}
		if stdout, stderr := r.output(); stdout != test.stdout || stderr != test.stderr || !strings.Contains(result.Note, test.note) {
			t.Errorf("%s: stdout %q, stderr %q, note %q", test.name, stdout, stderr, result.Note)
		}
	}
}

func TestTaskInheritsNothing(t *testing.T) {
	leak, err := unix.FcntlInt(0, unix.F_DUPFD, 50)
	expect.OK(t, err)
	defer unix.Close(leak)
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTTOU, unix.SIGUSR1)
	defer signal.Reset()
	runtime.LockOSThread() // for good, so that the thread goes with its mask
	expect.OK(t, unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [len(unix.Sigset_t{}.Val)]uint64{1 << (unix.SIGUSR2 - 1)}}, nil))
	r := newRig(t)

	file, _ := claim(t)
	defer file.Close()
	r.start(r.order("ls", "/proc/self/fd"), file)
	r.result()
	if stdout, _ := r.output(); stdout != "0\n1\n2\n3\n" { // the last is the listing's own
		t.Errorf("descriptors: %q", stdout)
	}
	r.run(r.order("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"))
	// The C library keeps signals 32 and 33 to itself, and its posix_spawn, which make uses, leaves them ignored.
	const reserved = 1<<(32-1) | 1<<(33-1)
	var blocked, ignored uint64
	masks, _ := r.output()
	if _, err := fmt.Sscanf(masks, "SigBlk:\t%x\nSigIgn:\t%x\n", &blocked, &ignored); err != nil || blocked != 0 || ignored&^reserved != 0 {
		t.Errorf("signals: %q", masks)
	}
	order := r.order("env")
	order.Launch.Env = []string{"A=1", "ALLOT_BIN=stale"}
	r.run(order)
	want := fmt.Sprintf("A=1\nALLOT_BIN=/bin/allot\nALLOT_REPORT=%s/%s/report.jsonl\n%s=3:%s\n",
		r.folder.reports(), r.link.ID, taskenv.Supervisor, r.folder.socket(r.link.ID))
	if stdout, _ := r.output(); stdout != want {
		t.Errorf("environment: %q, want %q", stdout, want)
	}
	r.run(r.order("cat", "/proc/self/timerslack_ns"))
	if stdout, _ := r.output(); stdout != "50000\n" {
		t.Errorf("timer slack: %q", stdout)
	}
}

func TestOutputFile(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, order := range []*wire.Order{r.script("echo a; echo b >&2"), r.order("nothing-such")} {
		order.Launch.Output = "logs/new/out"
		r.run(order)
	}
	got, err := os.ReadFile(filepath.Join(r.dir, "logs/new/out"))
	if want := "a\nb\nallot: cannot run \"nothing-such\": command not found\n"; err != nil || string(got) != want {
		t.Errorf("the file has %q, %v", got, err)
	}
	r.run(r.order("true"))
	if logs := r.folder.Spool().List(); len(logs) > 0 {
		t.Errorf("attempts %v have a spool", logs)
	}
}

func TestUnwritableSpoolDropsOutputOnly(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.OK(t, os.WriteFile(r.folder.Spool().Path, nil, 0o600))
	result := r.run(r.order("head", "-c", "1000000", "/dev/zero"))
	r.want(result, exited, 0)
	if !strings.Contains(result.Note, "output was dropped") {
		t.Errorf("note: %q", result.Note)
	}
}

func TestStrangerHoldingStdoutDelaysNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start(r.script("echo $$; until [ -e go ]; do sleep 0.01; done; echo last"))
	stranger, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/1", r.pids(1)[0]), os.O_WRONLY, 0)
	expect.OK(t, err)
	defer stranger.Close()
	r.write("go", "", 0o644)
	r.want(r.result(), exited, 0)
	if stdout, _ := r.output(); !strings.HasSuffix(stdout, "last\n") {
		t.Errorf("stdout: %q", stdout)
	}
}
