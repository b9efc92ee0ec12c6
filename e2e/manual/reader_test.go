package manual

import (
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// A reader types a page's commands into a shell.
type reader struct {
	*harness.Sandbox
	user     string
	address  string // stands for pageAddress, so that no test uses a fixed port
	keyboard io.Writer
	typed    int // how many commands
}

// pageAddress is where a page's server listens.
const pageAddress = "127.0.0.1:7420"

// commandPatience bounds one command, which may be a whole Spark application on a busy machine.
const commandPatience = 4 * harness.Patience

// looksOnly matches the commands that change nothing, and whose answer may take a moment to settle.
var looksOnly = regexp.MustCompile(`^allot (jobs|logs|nodes|queues|show|why)\b`)

// newReader starts a shell. With ordinary set it does not run as root, even if the test does.
func newReader(t *testing.T, ordinary bool) *reader {
	s := harness.New(t).WithEnv("GLOO_SOCKET_IFNAME=lo", "LC_ALL=C.UTF-8")
	s.Check(os.CopyFS(s.Path("examples"), os.DirFS(harness.InProject("examples"))))
	shell, uid := s.Program("bash"), os.Geteuid()
	if ordinary && uid == 0 {
		uid = harness.NobodyID
		shell.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: harness.NobodyID, Gid: harness.NobodyID}}
		s.Check(os.Chmod(filepath.Dir(s.Dir), 0o755))
		s.Check(os.Chown(s.Dir, uid, uid))
		s.Check(os.Chown(s.Path("tmp"), uid, uid))
	}
	account, err := user.LookupId(strconv.Itoa(uid))
	s.Check(err)
	keyboard, err := shell.StdinPipe()
	s.Check(err)
	s.Launch(shell)
	return &reader{Sandbox: s, user: account.Username, address: s.PrivateAddress(), keyboard: keyboard}
}

// follow does what a page says, and ends the test at the first block that does not hold.
func follow(t *testing.T, page string, ordinary bool) {
	r := newReader(t, ordinary)
	blocks, _ := readPage(t, page)
	for _, b := range blocks {
		where := fmt.Sprintf("%s:%d", page, b.line)
		switch {
		case b.marks["skip"] != "":
		case b.has("file"):
			r.Check(os.WriteFile(r.Path(b.marks["file"]), []byte(strings.ReplaceAll(b.text, pageAddress, r.address)), 0o644))
		case b.has("excerpt"):
			r.checkExcerpt(where, b)
		case b.language == "console":
			for _, s := range b.steps() {
				r.take(where, b, s)
			}
		default:
			t.Fatalf("%s: the block is not a console block, and has no mark that says what to do with it", where)
		}
	}
	r.Await("the page to have stopped all that it started", func() bool { return len(harness.ProcessesIn(r.Dir)) == 1 }) // the shell
}

func (r *reader) checkExcerpt(where string, b block) {
	source, err := os.ReadFile(harness.InProject(b.marks["excerpt"]))
	r.Check(err)
	want := stableLines(strings.Split("...\n"+b.text+"...", "\n"), nil)
	if !linesMatch(want, stableLines(strings.Split(string(source), "\n"), nil)) {
		r.Fatalf("%s: these lines are not in %s", where, b.marks["excerpt"])
	}
}

// take runs one step, and checks its exit code and its output.
func (r *reader) take(where string, b block, s step) {
	wantCode := "0"
	if b.has("exits") {
		wantCode = b.marks["exits"]
	}
	var printed, code string
	var holds bool
	harness.Await(func() bool {
		printed, code = r.run(s.command)
		holds = code == wantCode && b.matches(s.shown, printed, r.user)
		return holds || !looksOnly.MatchString(s.command)
	})
	if !holds {
		r.Fatalf("%s: $ %s\nexited with %s, and printed:\n%s\nThe page shows:\n%s", where, s.command, code, printed, strings.Join(s.shown, "\n"))
	}
}

// run types a command, and returns both of its outputs together, as a terminal shows them.
func (r *reader) run(command string) (printed, code string) {
	r.typed++
	name := fmt.Sprintf(".step-%d", r.typed)
	command = strings.ReplaceAll(command, pageAddress, r.address)
	_, err := fmt.Fprintf(r.keyboard, "{ %s\n} </dev/null >%[2]q 2>&1; echo $? >%[2]q.code\n", command, r.Path(name))
	r.Check(err)
	for deadline := time.Now().Add(commandPatience); r.Read(name+".code") == ""; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("$ %s\nhas not ended, and has printed:\n%s", command, r.Read(name))
		}
	}
	return strings.ReplaceAll(r.Read(name), r.address, pageAddress), strings.TrimSpace(r.Read(name + ".code"))
}
