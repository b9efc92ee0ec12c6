package interactive

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

func shell(flags ...string) []string {
	return append(append([]string{"run", "-it"}, flags...), "bash", "--norc", "--noprofile")
}

func TestAShellHasARawTerminalWithJobControl(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	sh := c.Laptop.StartOnScreen(shell("--gpu", "1")...)
	sh.Ask(`echo "<$TERM $CUDA_VISIBLE_DEVICES $(stty size)>"; tty`, "<vt220 0 24 60>\r\n/dev/pts/")
	if sh.Restored() {
		t.Error("the terminal is not raw")
	}
	sh.Resize(100, 30)
	sh.Ask(`until [ "$(stty size)" = "30 100" ]; do sleep 0.05; done; echo re$((1+1))sized`, "re2sized")

	sh.Ask(`sh -c 'echo a$((1+1)); exec sleep 600'`, "a2").Press(ctrlC).Ask("echo code $?", "code 130")
	sh.Ask(`sh -c 'echo b$((1+1)); exec sleep 600'`, "b2").Press(ctrlZ).Expect("Stopped")
	sh.Ask("bg; jobs -r", "Running").Ask("kill %1; wait; echo héllo | wc -c", "7")
	sh.Ask("cat", "\n").Press("~~.\r~x\r").Expect("~.\r\n").Expect("~x\r\n").Press("\x04")
	sh.Expect("ready> ").Press("exit 7\r").Ends(7)
	if !strings.Contains(c.Allot("logs", "1"), "code 130") {
		t.Error("the log lacks the session")
	}
}

func TestACommandOnATerminalGetsItsSizeAndType(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	brief := c.Laptop.StartOnScreen("run", "-t", "--clean-env", "sh", "-c", "stty size; echo $TERM ${COLUMNS:-unset}")
	brief.Expect("24 60\r\nvt220 unset\r\n").Ends(0)
	c.Laptop.StartOnScreen("run", "-it", "no-such-program").Expect("command not found").Ends(127)
}

func TestAShellOutlastsItsClients(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	first := c.Laptop.StartOnScreen(shell("--grace", "10m")...)
	first.Ask(`kept=yes; printf 'be\033[6nfore%d\n' 2`, "fore2").Expect("ready> ").Press("~.").Expect("`allot attach 1`").Ends(0)

	second := c.Laptop.StartOnScreen("attach", "1").Expect("before2").Ask("echo kept=$kept", "kept=yes")
	second.Signal(syscall.SIGQUIT)
	second.Ends(131)

	third := c.Laptop.StartOnScreen("attach", "last").Expect("kept=yes").Ask("echo third$((1+1))", "third2")
	fourth := c.Laptop.StartOnScreen("attach", "1").Expect("third2")
	third.Expect("another client has attached").Ends(125)

	fourth.Ask("echo fourth$((1+1))", "fourth2")
	c.Check(fourth.Master.Close())
	fourth.Exits(129)

	// The shell ignores SIGTERM, and must not use up its grace.
	fifth := c.Laptop.StartOnScreen("attach", "1").Expect("fourth2").Ask("echo kept=$kept", "kept=yes")
	c.Allot("cancel", "1")
	fifth.Expect("cancelled").Ends(129)
}

func TestALostConnectionGivesTheTerminalBack(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	sh := c.Laptop.StartOnScreen(shell()...)
	sh.Ask(`printf '\033[?25l'; echo hidden$((1+1))`, "hidden2").Expect("ready> ")
	c.Server.Crash()
	sh.Expect("\x1b[?25h").Expect("lost the connection")
	if !sh.Restored() {
		t.Error("the terminal is still raw")
	}
	c.RestartServer()
	sh.Expect("connected again").Press("echo back$((1+1))\r").Expect("back2")

	c.Worker.Crash()
	sh.Expect("lost the connection").Press(ctrlC).Expect("detached").Ends(130)
	c.RestartWorker()
	again := c.Laptop.StartOnScreen("attach", "1").Expect("back2").Ask("echo still$((1+1))", "still2")
	c.Allot("token", "revoke", harness.TokenID(c.Token))
	again.Expect("revoked").Ends(125)
	if state := c.Show("1").State; state != "running" {
		t.Errorf("the job is %s", state)
	}
}

func TestADesertedShellEndsAndFreesItsGPU(t *testing.T) {
	const limit = 3 * time.Second
	c := harness.New(t).StartRemoteCluster("detached_limit: " + limit.String())
	batch := c.Laptop.Start("run", "-d", "sh", "-c", harness.UntilReleased).Exits(0)
	sh := c.Laptop.StartOnScreen(shell("--gpu", "1")...).Ask("sleep 4; echo still$((1+1))", "still2")
	next := strings.TrimSpace(c.Laptop.Allot("run", "-d", "--gpu", "1", "true"))
	sh.Crash()
	c.Server.Crash()
	restarted := time.Now()
	c.RestartServer()
	c.Allot("wait", next)
	if waited := time.Since(restarted); waited < limit {
		t.Errorf("it was ended %v after the restart", waited)
	}
	c.Laptop.Start("attach", "2").Says("still2").Says("job 2 was cancelled: nobody was attached to it for 3s").Exits(129)
	if state := c.Show(strings.TrimSpace(batch.Stdout())).State; state != "running" {
		t.Errorf("a job that is not interactive is %s", state)
	}
}

func TestExecOpensAShellBesideATask(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	c.Laptop.Allot("run", "-d", "--gpu", "0.5", "--grace", "10m", "--env", "PS1=ready> ", "--env", "SHELL=/not/here", "sh", "-c", harness.UntilReleased)
	c.Write(".bashrc", "PS1='ready> '")
	sh := c.Laptop.StartOnScreen("exec", "1").Ask(`echo "<$0 $TERM $ALLOT_GPU_SHARE $(stty size)>"`, "<bash vt220 0.5 24 60>")
	sh.Ask(`sh -c 'echo a$((1+1)); exec sleep 600'`, "a2").Press(ctrlC).Expect("ready> ").Press("exit 9\r").Ends(9)
	c.Laptop.StartOnScreen("exec", "1", "--tty=false", "tty").Expect("not a tty").Ends(1)

	left := c.Laptop.StartOnScreen("exec", "1").Expect("ready> ").Press("echo $$ > shell\r")
	pid := c.AwaitPid("shell")
	left.Press("~.").Ends(129)
	c.Await("the shell to be hung up", func() bool { return !harness.Alive(pid) })

	last := c.Laptop.StartOnScreen("exec", "1").Expect("ready> ")
	c.Release()
	last.Ends(129)
	c.Allot("wait", "1")
}
