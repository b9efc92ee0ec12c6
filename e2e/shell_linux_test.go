package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

func shell(flags ...string) []string {
	return append(append([]string{"run", "-it"}, flags...), "bash", "--norc", "--noprofile")
}

func TestAShellFeelsLikeSSH(t *testing.T) {
	c := newSandbox(t).farCluster("")
	sh := c.laptop.atScreen(shell("--gpu", "1")...)
	sh.ask(`echo "<$TERM $CUDA_VISIBLE_DEVICES $(stty size)>"; tty`, "<vt220 0 24 60>\r\n/dev/pts/")
	if sh.restored() {
		t.Error("the terminal is not raw")
	}
	sh.resize(100, 30)
	sh.ask(`until [ "$(stty size)" = "30 100" ]; do sleep 0.05; done; echo re$((1+1))sized`, "re2sized")

	sh.ask(`sh -c 'echo a$((1+1)); exec sleep 600'`, "a2").press(ctrlC).ask("echo code $?", "code 130")
	sh.ask(`sh -c 'echo b$((1+1)); exec sleep 600'`, "b2").press(ctrlZ).expect("Stopped")
	sh.ask("bg; jobs -r", "Running").ask("kill %1; wait; echo héllo | wc -c", "7")
	sh.ask("cat", "\n").press("~~.\r~x\r").expect("~.\r\n").expect("~x\r\n").press("\x04")
	sh.expect("ready> ").press("exit 7\r").ends(7)
	if !strings.Contains(c.allot("logs", "1"), "code 130") {
		t.Error("the log lacks the session")
	}

	brief := c.laptop.atScreen("run", "-t", "--clean-env", "sh", "-c", "stty size; echo $TERM ${COLUMNS:-unset}")
	brief.expect("24 60\r\nvt220 unset\r\n").ends(0)
	c.laptop.atScreen("run", "-it", "no-such-program").expect("command not found").ends(127)
}

func TestAShellOutlastsItsClients(t *testing.T) {
	c := newSandbox(t).farCluster("")
	first := c.laptop.atScreen(shell("--grace", "10m")...)
	first.ask(`kept=yes; printf 'be\033[6nfore%d\n' 2`, "fore2").expect("ready> ").press("~.").expect("`allot attach 1`").ends(0)

	second := c.laptop.atScreen("attach", "1").expect("before2").ask("echo kept=$kept", "kept=yes")
	second.signal(syscall.SIGQUIT)
	second.ends(131)

	third := c.laptop.atScreen("attach", "last").expect("kept=yes").ask("echo third$((1+1))", "third2")
	fourth := c.laptop.atScreen("attach", "1").expect("third2")
	third.expect("another client has attached").ends(125)

	fourth.ask("echo fourth$((1+1))", "fourth2")
	c.check(fourth.master.Close())
	fourth.exits(129)

	// The shell ignores SIGTERM, and must not use up its grace.
	fifth := c.laptop.atScreen("attach", "1").expect("fourth2").ask("echo kept=$kept", "kept=yes")
	c.allot("cancel", "1")
	fifth.expect("cancelled").ends(129)
}

func TestALostConnectionGivesTheTerminalBack(t *testing.T) {
	c := newSandbox(t).farCluster("")
	sh := c.laptop.atScreen(shell()...)
	sh.ask(`printf '\033[?25l'; echo hidden$((1+1))`, "hidden2").expect("ready> ")
	c.server.crash()
	sh.expect("\x1b[?25h").expect("lost the connection")
	if !sh.restored() {
		t.Error("the terminal is still raw")
	}
	c.serveAgain()
	sh.expect("connected again").press("echo back$((1+1))\r").expect("back2")

	c.worker.crash()
	sh.expect("lost the connection").press(ctrlC).expect("detached").ends(130)
	c.joinAgain()
	again := c.laptop.atScreen("attach", "1").expect("back2").ask("echo still$((1+1))", "still2")
	c.allot("token", "revoke", idOf(c.token))
	again.expect("revoked").ends(125)
	if state := c.show("1").State; state != "running" {
		t.Errorf("the job is %s", state)
	}
}

func TestADesertedShellEndsAndFreesItsGPU(t *testing.T) {
	const limit = 3 * time.Second
	c := newSandbox(t).farCluster("detached_limit: " + limit.String())
	batch := c.laptop.start("run", "-d", "sh", "-c", hold).exits(0)
	sh := c.laptop.atScreen(shell("--gpu", "1")...).ask("sleep 4; echo still$((1+1))", "still2")
	next := strings.TrimSpace(c.laptop.allot("run", "-d", "--gpu", "1", "true"))
	sh.crash()
	c.server.crash()
	restarted := time.Now()
	c.serveAgain()
	c.allot("wait", next)
	if waited := time.Since(restarted); waited < limit {
		t.Errorf("it was ended %v after the restart", waited)
	}
	c.laptop.start("attach", "2").says("still2").says("job 2 was cancelled: nobody was attached to it for 3s").exits(129)
	if state := c.show(strings.TrimSpace(batch.stdout())).State; state != "running" {
		t.Errorf("a job that is not interactive is %s", state)
	}
}

func TestAShellBesideATask(t *testing.T) {
	c := newSandbox(t).farCluster("")
	c.laptop.allot("run", "-d", "--gpu", "0.5", "--grace", "10m", "--env", "PS1=ready> ", "--env", "SHELL=/not/here", "sh", "-c", hold)
	c.write(".bashrc", "PS1='ready> '")
	sh := c.laptop.atScreen("exec", "1").ask(`echo "<$0 $TERM $ALLOT_GPU_SHARE $(stty size)>"`, "<bash vt220 0.5 24 60>")
	sh.ask(`sh -c 'echo a$((1+1)); exec sleep 600'`, "a2").press(ctrlC).expect("ready> ").press("exit 9\r").ends(9)
	c.laptop.atScreen("exec", "1", "--tty=false", "tty").expect("not a tty").ends(1)

	left := c.laptop.atScreen("exec", "1").expect("ready> ").press("echo $$ > shell\r")
	pid := c.awaitPid("shell")
	left.press("~.").ends(129)
	c.await("the shell to be hung up", func() bool { return !alive(pid) })

	last := c.laptop.atScreen("exec", "1").expect("ready> ")
	c.release()
	last.ends(129)
	c.allot("wait", "1")
}
