package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const nobodyID = 65534

// sharedHost is a server that listens on loopback, in a sandbox that other users can enter.
type sharedHost struct {
	*sandbox
	address string
}

func newSharedHost(t *testing.T) *sharedHost {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run processes as other users")
	}
	h := &sharedHost{sandbox: newSandbox(t)}
	for _, dir := range []string{filepath.Dir(h.dir), h.dir} {
		h.check(os.Chmod(dir, 0o755))
	}
	h.mkdir("public", 0o777)
	h.mkdir("private", 0o700)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.check(err)
	h.address = listener.Addr().String()
	h.check(listener.Close())
	h.startServer("--listen", h.address)
	return h
}

func (h *sharedHost) mkdir(name string, mode os.FileMode) {
	h.check(os.Mkdir(h.path(name), mode))
	h.check(os.Chmod(h.path(name), mode))
}

// with returns the sandbox of someone who has a new token.
func (h *sharedHost) with(tokenFlags ...string) *sandbox {
	token := strings.TrimSpace(h.allot(append([]string{"token", "create"}, tokenFlags...)...))
	return &sandbox{TB: h.TB, dir: h.dir, env: append(slices.Clone(h.env), "ALLOT_SERVER=https://"+h.address, "ALLOT_TOKEN="+token)}
}

func (h *sharedHost) as(user string) *sandbox { return h.with("--user", user) }

func (h *sharedHost) owner(name string) string {
	info, err := os.Stat(h.path(name))
	h.check(err)
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d:%d", stat.Uid, stat.Gid)
}

func (s *sandbox) wantOutput(want string, args ...string) {
	s.Helper()
	if diff := cmp.Diff(want, s.allot(args...)); diff != "" {
		s.Errorf("%q (-want +got):\n%s", args, diff)
	}
}

func TestTasksRunAsTheirSubmitterWithTheNodesGroups(t *testing.T) {
	h := newSharedHost(t)
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("needs a mount namespace, for accounts of its own")
	}
	h.write("passwd", "root:x:0:0::/root:/bin/sh\nada:x:70001:7001::/home/ada:/bin/sh\nbo:x:70002:7002::/home/bo:/bin/sh\n")
	h.write("group", "root:x:0:\nada:x:7001:\nbo:x:7002:\nlab:x:7100:ada\n")
	h.check(os.Chmod(h.path("passwd"), 0o644))
	h.mkdir("lab", 0o770)
	h.check(os.Chown(h.path("lab"), 0, 7100))
	// The binary lies where only root can reach it.
	h.check(os.Link(binary, h.path("private/allot")))
	worker := exec.Command("unshare", "--mount", "sh", "-ec", `mount --bind passwd /etc/passwd; mount --bind group /etc/group
		mount -t tmpfs tmpfs /var/cache; exec private/allot worker --node-name n --declare cpus=4`)
	worker.Dir, worker.Env = h.dir, h.env
	h.launch(worker)
	h.awaitReady("n")

	ada := h.as("ada")
	ada.wantOutput("70001\n70001\n7001 7100\n/home/ada ada ada\n", "run", "--clean-env", "sh", "-c", `id -u; id -ru; id -G; echo $HOME $USER $LOGNAME > /dev/stdout`)
	ada.wantOutput(h.dir+"\n", "run", "printenv", "HOME")
	ada.allot("run", "--cwd", "lab", "--output", "new/out", "touch", "made")
	for _, name := range []string{"lab/new", "lab/new/out", "lab/made"} {
		if owner := h.owner(name); owner != "70001:7001" {
			t.Errorf("%s belongs to %s", name, owner)
		}
	}
	secretive := exec.Command("sh", "-c", "umask 077; allot run --cwd lab --output secret sh -c umask")
	secretive.Dir, secretive.Env = h.dir, ada.env
	h.launch(secretive).exits(0)
	if info, err := os.Stat(h.path("lab/secret")); err != nil || info.Mode() != 0o600 || h.read("lab/secret") != "0077\n" {
		t.Errorf("under umask 077 the output is %+v, %v, and holds %q", info, err, h.read("lab/secret"))
	}
	h.as("bo").start("run", "--cwd", "lab", "true").exits(126).says("cannot enter the directory")

	met := ada.allot("run", "--gang", "--tasks", "2", "sh", "-c", `"$ALLOT_BIN" barrier $RANK && "$ALLOT_BIN" barrier $(id -u)`)
	if strings.Count(met, `["0","1"]`) != 2 || strings.Count(met, `["70001","70001"]`) != 2 {
		t.Errorf("the gang printed %q", met)
	}
	ada.start("run", "sh", "-c", `"$ALLOT_BIN" barrier`).exits(1).says("not inside a gang")
}

func TestRootOpensNothingForAnotherUser(t *testing.T) {
	h := newSharedHost(t)
	h.startWorker("n", "--declare", "cpus=4")
	h.write("private/tool", "#!/bin/sh\n")
	h.write("roots", "kept")
	h.check(os.Symlink("../roots", h.path("public/link")))
	nobody := h.as("nobody")
	for _, args := range [][]string{
		{"--cwd", "private", "true"},
		{"--output", "private/out", "true"},
		{"--output", "fresh/out", "true"},
		{"--output", "public/link", "echo", "changed"},
		{"private/tool"},
	} {
		nobody.start(append([]string{"run"}, args...)...).exits(126).says("permission denied")
	}
	if h.read("roots") != "kept" || len(h.list("private")) != 1 || slices.Contains(h.list("."), "fresh") {
		t.Errorf("files have changed: %q, %v, %v", h.read("roots"), h.list("private"), h.list("."))
	}

	for _, stranger := range []string{"no-such-user", "0"} {
		h.as(stranger).start("run", "touch", "public/ran").exits(126).says(fmt.Sprintf("%q: no such user", stranger))
	}
	if slices.Contains(h.list("public"), "ran") {
		t.Error("an unknown user's task ran")
	}
}

func TestUsersTasksAreKeptApart(t *testing.T) {
	h := newSharedHost(t)
	h.startWorker("n", "--declare", "cpus=4")
	gang := h.as("daemon").start("run", "--gang", "--tasks", "1", "sh", "-c", `echo $ALLOT_SUPERVISOR > public/door; echo $$ > public/pid; `+hold)
	pid := h.awaitPid("public/pid")

	nobody := h.as("nobody")
	for _, script := range []string{
		"ls home/workers/n",
		fmt.Sprintf("cat /proc/%d/environ", pid),
		"kill -0 $PPID",
		`ALLOT_SUPERVISOR=$(cat public/door) "$ALLOT_BIN" barrier`,
	} {
		nobody.allot("run", "sh", "-c", "! "+script)
	}
	nobody.allot("run", "--grace", "0", "sh", "-c", `setsid sh -c 'trap "" TERM; echo $$ > public/left; exec sleep 600' & until [ -s public/left ]; do sleep 0.05; done`)
	if alive(h.awaitPid("public/left")) {
		t.Error("a process has outlived its attempt")
	}
	h.release()
	gang.exits(0)
}

func TestWorkerThatIsNotRootRunsOnlyAllowedUsersAsItself(t *testing.T) {
	h := newSharedHost(t)
	joiner := h.with("--worker")
	cmd := joiner.command("worker", "--node-name", "n", "--declare", "cpus=4", "--allow-users", "ada, bo")
	cmd.Env = append(cmd.Env, "ALLOT_HOME="+h.path("public/home"), "ALLOT_CLAIMS_DIR="+h.path("public/claims"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	worker := h.launch(cmd)
	h.awaitReady("n")
	h.start("nodes").says("ada,bo,nobody")

	for _, user := range []string{"ada", "nobody"} {
		h.as(user).wantOutput("65534 nobody\n", "run", "--clean-env", "sh", "-c", "echo $(id -u) $USER")
	}
	h.as("daemon").start("run", "true").exits(125).says("daemon")
	h.start("run", "true").exits(125)

	seen := h.as("ada").start("run", "sh", "-c", fmt.Sprintf("env; cat /proc/$PPID/environ /proc/%d/environ", worker.Process.Pid)).exits(1)
	if strings.Contains(seen.stdout(), "ALLOT_TOKEN") || !strings.Contains(seen.stdout(), "GOMAXPROCS") {
		t.Errorf("a task saw %s", seen)
	}

	for _, token := range query[[]struct{ ID, Kind string }](h.sandbox, "token", "list") {
		if token.Kind == "worker" {
			h.allot("token", "revoke", token.ID)
		}
	}
	worker.exits(1).says("revoked")
}

func TestRootWorkerWithAllowUsersRunsOnlyThemAsThemselves(t *testing.T) {
	h := newSharedHost(t)
	h.startWorker("n", "--allow-users", "nobody")
	h.as("nobody").wantOutput("65534\n", "run", "id", "-u")
	h.wantOutput("0\n", "run", "id", "-u")
	h.as("daemon").start("run", "true").exits(125)
}
