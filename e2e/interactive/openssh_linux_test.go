//go:build integration

package interactive

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// sshLaptop has the lines of `allot ssh --config` in the file config, and a running job 1 whose directory is work.
type sshLaptop struct{ *harness.Sandbox }

func newSSHLaptop(s *harness.Sandbox) sshLaptop {
	s.Check(os.Mkdir(s.Path("work"), 0o755))
	s.Write("config", s.Allot("ssh", "--config"))
	s.Allot("run", "-d", "--cwd", "work", "sh", "-c", "echo $$ >pid; cd ..; "+harness.UntilReleased)
	s.AwaitPid("work/pid")
	return sshLaptop{s}
}

func (l sshLaptop) tool(name string, args ...string) *exec.Cmd {
	return l.Program(name, append([]string{"-F", l.Path("config"), "-o", "BatchMode=yes"}, args...)...)
}

// quietly runs a command that must succeed with no prompt or warning, and returns its stdout.
func (l sshLaptop) quietly(cmd *exec.Cmd) string {
	l.Helper()
	p := l.Launch(cmd).Exits(0)
	if p.Stderr() != "" {
		l.Errorf("it was not quiet: %s", p)
	}
	return p.Stdout()
}

func TestOpenSSHRunsCommandsAndCopiesFiles(t *testing.T) {
	s := harness.New(t)
	s = s.WithEnv("ALLOT_HOME=" + s.Path("it's 100% home"))
	s.Allot("up", "--declare", "cpus=2")
	l := newSSHLaptop(s)

	bare := l.tool("ssh", "last.allot", "echo $ALLOT_JOB $(basename $PWD); cat; echo trouble >&2; exit 3")
	bare.Env, bare.Stdin = []string{"PATH=/usr/bin:/bin"}, strings.NewReader("in\n") // as an editor starts it
	if p := l.Launch(bare).Exits(3); p.Stdout() != "1 work\nin\n" || p.Stderr() != "trouble\n" {
		t.Errorf("got %s", p)
	}

	if got := l.quietly(l.Program("sh", "-c", "ssh -F config 1.allot yes | head -n 1")); got != "y\n" {
		t.Errorf("head printed %q", got)
	}

	data := make([]byte, 5<<20)
	_, _ = rand.Read(data) // it never fails
	l.Check(os.MkdirAll(l.Path("tree/deep"), 0o755))
	l.Write("tree/deep/a file", string(data))
	shell := "ssh -F " + l.Path("config")
	l.quietly(l.Program("rsync", "-a", "-e", shell, "tree/", "1.allot:by-rsync/"))
	l.quietly(l.Program("rsync", "-a", "-e", harness.Binary+" ssh", "1:by-rsync/", "back-by-rsync/"))
	l.quietly(l.tool("scp", "-r", "tree", "1.0.allot:by-scp"))
	l.Write("batch", "get -R by-scp back-by-sftp\n")
	l.quietly(l.tool("sftp", "-b", "batch", "1.allot"))
	for _, copied := range []string{"work/by-rsync", "back-by-rsync", "work/by-scp", "back-by-sftp"} {
		if l.Read(copied+"/deep/a file") != string(data) {
			t.Errorf("%s differs", copied)
		}
	}

	screen := l.LaunchOnScreen(l.tool("ssh", "1.allot"))
	screen.Press("echo job-$ALLOT_JOB\r").Expect("job-1")
	screen.Resize(111, 33)
	screen.Press("until [ \"$(stty size)\" = '33 111' ]; do sleep 0.05; done; exit 5\r").Ends(5)

	leaving := l.Launch(l.tool("ssh", "1.allot", "echo $$ >session; exec sleep 600"))
	session := l.AwaitPid("work/session")
	leaving.Crash()
	l.Await("the command of a client that has died to end", func() bool { return !harness.Alive(session) })

	l.Launch(l.tool("ssh", "2.allot")).Exits(255).Says("job 2")
	// A proxy with another home has another key.
	l.Write("other", strings.Replace(l.Read("config"), harness.Binary, "ALLOT_HOME="+l.Path("other-home")+` ALLOT_SERVER="unix://$ALLOT_HOME/allot.sock" `+harness.Binary, 1))
	l.Launch(l.Program("ssh", "-F", "other", "1.allot")).Exits(255).Says("Host key verification failed")
}

// VS Code starts a shell with no terminal, writes it a script that starts its server, and reaches that
// through SOCKS.
func TestOpenSSHForwardsPortsAsAnEditorDoes(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	l, port := newSSHLaptop(c.Laptop), echoServer(c.Sandbox)
	socks := l.PrivateAddress()
	cmd := l.tool("ssh", "-T", "-D", socks, "1.allot", "sh")
	script, err := cmd.StdinPipe()
	l.Check(err)
	editor := l.Launch(cmd)
	fmt.Fprintln(script, "echo listening")
	editor.Says("listening")

	number, err := net.LookupPort("tcp", port)
	l.Check(err)
	conn := dial(l.Sandbox, socks)
	_, err = conn.Write([]byte{4, 1, byte(number >> 8), byte(number), 127, 0, 0, 1, 0}) // SOCKS 4's CONNECT
	l.Check(err)
	_, err = io.ReadFull(conn, make([]byte, 8))
	l.Check(err)
	echo(l.Sandbox, conn, "before")
	c.Server.Crash()
	c.RestartServer()
	echo(l.Sandbox, conn, "after")
	l.Check(conn.CloseWrite())
	if rest, err := io.ReadAll(conn); err != nil || string(rest) != "bye" {
		t.Errorf("after its end the connection brought %q, and %v", rest, err)
	}
	fmt.Fprintln(script, "echo still-$ALLOT_JOB")
	editor.Says("still-1")

	l.Launch(l.tool("ssh", "-W", "elsewhere.invalid:80", "1.allot")).Exits(255).Says("only the ports of the task's own localhost")
	asStranger := l.tool("ssh", "1.allot", "true")
	asStranger.Env = c.WithToken(c.NewToken("--user", "stranger")).Env
	l.Launch(asStranger).Exits(255).Says("owner")

	idle := l.Launch(l.tool("ssh", "-v", "-N", "1.allot")).Says("Authenticated")
	l.Release()
	idle.Exits(255).Says("has ended")
}
