package harness

import (
	"errors"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// RunScripts runs testdata/*.txtar. Beside testscript's own commands there are:
//
//	allot ARGS...              short for `exec allot ARGS...`, without &
//	exits CODE CMD...          runs CMD, which must exit with CODE
//	eventually REGEXP CMD...   repeats CMD until its stdout matches
//	[!] alive FILE             the process whose pid is in FILE runs
//	noprocesses                nothing that the script started still runs
//
// In a REGEXP, ^ and $ match at each line.
func RunScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, Env(env.WorkDir)...)
			env.Setenv("EXAMPLES", InProject("examples"))
			// A script that hangs fails once its processes are gone.
			watchdog := time.AfterFunc(2*Patience, func() { KillSandbox(env.WorkDir) })
			env.Defer(func() { watchdog.Stop(); KillSandbox(env.WorkDir) })
			return dependOnSource()
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"allot":       scriptAllot,
			"exits":       scriptExits,
			"eventually":  scriptEventually,
			"alive":       scriptAlive,
			"noprocesses": scriptNoProcesses,
		},
	})
}

func scriptAllot(ts *testscript.TestScript, negated bool, args []string) {
	if err := ts.Exec("allot", args...); (err != nil) != negated {
		ts.Fatalf("unexpected result: %v", err)
	}
}

func scriptExits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE CMD...")
	}
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func scriptEventually(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: eventually REGEXP CMD...")
	}
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	if !Await(func() bool {
		_ = ts.Exec(args[1], args[2:]...) // it may fail until the condition holds
		return pattern.MatchString(ts.ReadFile("stdout"))
	}) {
		ts.Fatalf("stdout never matched %#q", args[0])
	}
}

func scriptAlive(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) != 1 {
		ts.Fatalf("usage: alive FILE")
	}
	pid, err := strconv.Atoi(strings.TrimSpace(ts.ReadFile(args[0])))
	ts.Check(err)
	if Alive(pid) == negated {
		ts.Fatalf("process %d: alive is %t", pid, negated)
	}
}

func scriptNoProcesses(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 0 {
		ts.Fatalf("usage: noprocesses")
	}
	if left := ProcessesIn(ts.Getenv(SandboxVariable)); len(left) > 0 {
		ts.Fatalf("still running: %v", left)
	}
}
