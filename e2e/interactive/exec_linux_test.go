package interactive

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestExecRunsInTheTasksEnvironment(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("detached_limit: 2s")
	const describe = `id; pwd; umask; env | grep -v '^_=' | sort; cat /proc/self/cgroup /proc/self/limits`
	c.Laptop.Allot("run", "-d", "--tasks", "2", "--gpu", "0.5", "--memory", "200Mi", "--cwd", "tmp", "--env", "MINE={index}", "sh", "-c", "("+describe+") > ../draft$MINE; mv ../draft$MINE ../task$MINE; cd ..; "+harness.UntilReleased)
	c.Await("the tasks", func() bool { return c.Read("task0") != "" && c.Read("task1") != "" })
	if beside := c.Laptop.Allot("exec", "1.1", "--", "sh", "-c", describe); beside != c.Read("task1") {
		t.Errorf("the task has\n%s\nbut the command\n%s", c.Read("task1"), beside)
	}
	c.Laptop.Start("exec", "1", "printenv", "ALLOT_TASK").Exits(0).Says("this is task 1.0")
}

func TestExecPassesOnStreamsAndExitCodes(t *testing.T) {
	c := startTask(t)
	if run := c.Laptop.StartWithInput(strings.NewReader("in"), "exec", "1.0", "-i", "sh", "-c", "cat; echo err >&2; exit 5").Exits(5); run.Stdout() != "in" || run.Stderr() != "err\n" {
		t.Errorf("%s", run)
	}
	c.Laptop.StartWithInput(strings.NewReader("exit 6\n"), "exec", "-t", "1.0", "sh").Exits(6)
	c.Laptop.StartWithInput(strings.NewReader("no end of line"), "exec", "-t", "1.0", "wc", "-c").Exits(0).Says("14")
	c.Laptop.Refuses(127, "command not found", "exec", "1.0", "no-such-program")
	c.Laptop.Refuses(125, "no task 2", "exec", "1.2", "true")
}

func TestExecEndsWithItsClient(t *testing.T) {
	c := startTask(t)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		name := strconv.Itoa(int(sig))
		run := c.Laptop.Start("exec", "1.0", "sh", "-c", "echo $$ > "+name+"; exec sleep 600")
		pid := c.AwaitPid(name)
		run.Signal(sig)
		c.Await("the command to be hung up", func() bool { return !harness.Alive(pid) })
	}
}

func TestExecEndsWithItsTask(t *testing.T) {
	c := startTask(t)
	last := c.Laptop.Start("exec", "1.0", "sh", "-c", "echo up; exec sleep 600").Says("up")
	c.Release()
	last.Exits(143)
	c.Allot("wait", "1")
	c.Laptop.Refuses(125, "job 1 is not running: the job succeeded", "exec", "1", "true")
}

// startTask returns a cluster on which job 1 runs until it is released.
func startTask(t *testing.T) *harness.RemoteCluster {
	c := harness.New(t).StartRemoteCluster("detached_limit: 2s")
	c.Laptop.Start("run", "sh", "-c", "echo up; "+harness.UntilReleased).Says("up")
	return c
}

func TestAttachShowsAnyJobsRecentOutput(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	run := c.Laptop.Start("run", "sh", "-c", "seq 100000; "+harness.UntilReleased+"; echo last; exit 3").Says("100000")
	run.Signal(syscall.SIGHUP)
	run.Exits(129)
	attached := c.Laptop.Start("attach", "1").Says("100000")
	c.Server.Crash()
	c.RestartServer()
	c.Release()
	lines := strings.Fields(attached.Exits(3).Stdout())
	if len(lines) < 1000 || len(lines) > 20000 || lines[len(lines)-1] != "last" {
		t.Fatalf("%d lines, up to %s", len(lines), lines[len(lines)-1])
	}
	for i, line := range lines[:len(lines)-1] {
		if want := strconv.Itoa(100000 - len(lines) + 2 + i); line != want {
			t.Fatalf("line %d is %s, not %s", i, line, want)
		}
	}
}

func TestOnlyTheOwnerOrAnAdministratorReachesIn(t *testing.T) {
	c := harness.New(t).StartRemoteCluster(`queues: [{name: default, capacity: 1w, admins: ["*"]}]`)
	port := echoServer(c.Sandbox)
	c.Laptop.Allot("run", "-d", "-i", "sh", "-c", harness.UntilReleased)
	other := c.WithToken(c.NewToken("--user", "other"))
	const why = "only its owner or an administrator of the server"
	other.Refuses(125, why, "attach", "1")
	other.Refuses(125, why, "exec", "1", "true")
	other.Refuses(1, why, "forward", "1", port)
	c.WithToken(c.NewToken("--user", "operator", "--admin")).Allot("exec", "1", "true")
	c.Laptop.Allot("cancel", "--force", "1")
}

func TestRevokingATokenEndsItsStreams(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	run := c.Laptop.Start("run", "-i", "sh", "-c", "echo up; "+harness.UntilReleased).Says("up")
	beside := c.Laptop.Start("exec", "1", "sh", "-c", "echo $$ > beside; exec sleep 600")
	forward, address := startForward(c.Laptop, "1", echoServer(c.Sandbox))
	conn, pid := dial(c.Sandbox, address), c.AwaitPid("beside")
	echo(c.Sandbox, conn, "open")
	c.Allot("token", "revoke", harness.TokenID(c.Token))
	run.Says("revoked").Exits(125)
	beside.Says("revoked").Exits(125)
	forward.Says("revoked").Exits(1)
	c.Await("the command to be hung up", func() bool { return !harness.Alive(pid) })
	c.Release()
	c.Allot("wait", "1")
}

func TestShellsAreTheSubmittersOnARootWorker(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.StartWorker("n", "--declare", "cpus=2")
	nobody := h.As("nobody")
	const who = `echo "<$(id -u) $(stat -L -c %u /dev/stdin /dev/stdout | xargs)>"`
	want := fmt.Sprintf("<%d %[1]d %[1]d>", harness.NobodyID)
	sh := nobody.StartOnScreen(shell("--cwd", "public")...).Ask(who, want)
	for _, flag := range []string{"-i", "-t"} {
		h.Start("exec", flag, "1", "sh", "-c", who).Exits(0).Says(want) // even an administrator's
	}
	_, address := startForward(nobody, "1", echoServer(h.Sandbox))
	echo(h.Sandbox, dial(h.Sandbox, address), "through")
	sh.Press("exit\r").Ends(0)
}
