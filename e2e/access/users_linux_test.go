package access

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// newHostWithUsers returns a host whose worker knows the users ada and bo. Only ada is in the group that owns the folder lab.
func newHostWithUsers(t *testing.T) *harness.SharedHost {
	h := harness.NewSharedHost(t)
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("needs a mount namespace, for accounts of its own")
	}
	h.Write("passwd", "root:x:0:0::/root:/bin/sh\nada:x:70001:7001::/home/ada:/bin/sh\nbo:x:70002:7002::/home/bo:/bin/sh\n")
	h.Write("group", "root:x:0:\nada:x:7001:\nbo:x:7002:\nlab:x:7100:ada\n")
	h.Check(os.Chmod(h.Path("passwd"), 0o644))
	h.Mkdir("lab", 0o770)
	h.Check(os.Chown(h.Path("lab"), 0, 7100))
	// The binary lies where only root can reach it.
	h.Check(os.Link(harness.Binary, h.Path("private/allot")))
	worker := exec.Command("unshare", "--mount", "sh", "-ec", `mount --bind passwd /etc/passwd; mount --bind group /etc/group
		mount -t tmpfs tmpfs /var/cache; exec private/allot worker --node-name n --declare cpus=4`)
	worker.Dir, worker.Env = h.Dir, h.Env
	h.Launch(worker)
	h.AwaitReady("n")
	return h
}

func TestTasksRunAsTheirSubmitterWithTheNodesGroups(t *testing.T) {
	h := newHostWithUsers(t)
	ada := h.As("ada")
	ada.WantOutput("70001\n70001\n7001 7100\n/home/ada ada ada\n", "run", "--clean-env", "sh", "-c", `id -u; id -ru; id -G; echo $HOME $USER $LOGNAME > /dev/stdout`)
	ada.WantOutput(h.Dir+"\n", "run", "printenv", "HOME")
	ada.Allot("run", "--cwd", "lab", "--output", "new/out", "touch", "made")
	for _, name := range []string{"lab/new", "lab/new/out", "lab/made"} {
		if owner := ownerOf(h, name); owner != "70001:7001" {
			t.Errorf("%s belongs to %s", name, owner)
		}
	}
	secretive := exec.Command("sh", "-c", "umask 077; allot run --cwd lab --output secret sh -c umask")
	secretive.Dir, secretive.Env = h.Dir, ada.Env
	h.Launch(secretive).Exits(0)
	if info, err := os.Stat(h.Path("lab/secret")); err != nil || info.Mode() != 0o600 || h.Read("lab/secret") != "0077\n" {
		t.Errorf("under umask 077 the output is %+v, %v, and holds %q", info, err, h.Read("lab/secret"))
	}
	h.As("bo").Start("run", "--cwd", "lab", "true").Exits(126).Says("cannot enter the directory")
}

func TestAnotherUsersGangMeetsAtItsBarrier(t *testing.T) {
	ada := newHostWithUsers(t).As("ada")
	met := ada.Allot("run", "--gang", "--tasks", "2", "sh", "-c", `"$ALLOT_BIN" barrier $RANK && "$ALLOT_BIN" barrier $(id -u)`)
	if strings.Count(met, `["0","1"]`) != 2 || strings.Count(met, `["70001","70001"]`) != 2 {
		t.Errorf("the gang printed %q", met)
	}
	ada.Start("run", "sh", "-c", `"$ALLOT_BIN" barrier`).Exits(1).Says("not inside a gang")
}

func TestRootOpensNothingForAnotherUser(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.StartWorker("n", "--declare", "cpus=4")
	h.Write("private/tool", "#!/bin/sh\n")
	h.Write("roots", "kept")
	h.Check(os.Symlink("../roots", h.Path("public/link")))
	nobody := h.As("nobody")
	for _, args := range [][]string{
		{"--cwd", "private", "true"},
		{"--output", "private/out", "true"},
		{"--output", "fresh/out", "true"},
		{"--output", "public/link", "echo", "changed"},
		{"private/tool"},
	} {
		nobody.Start(append([]string{"run"}, args...)...).Exits(126).Says("permission denied")
	}
	if h.Read("roots") != "kept" || len(h.List("private")) != 1 || slices.Contains(h.List("."), "fresh") {
		t.Errorf("files have changed: %q, %v, %v", h.Read("roots"), h.List("private"), h.List("."))
	}
}

func TestAUserWhomTheNodeDoesNotKnowRunsNothing(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.StartWorker("n", "--declare", "cpus=4")
	for _, stranger := range []string{"no-such-user", "0"} {
		h.As(stranger).Start("run", "touch", "public/ran").Exits(126).Says(fmt.Sprintf("%q: no such user", stranger))
	}
	if slices.Contains(h.List("public"), "ran") {
		t.Error("an unknown user's task ran")
	}
}

func TestUsersTasksAreKeptApart(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.StartWorker("n", "--declare", "cpus=4")
	gang := h.As("daemon").Start("run", "--gang", "--tasks", "1", "sh", "-c", `echo $ALLOT_SUPERVISOR > public/socket; echo $$ > public/pid; `+harness.UntilReleased)
	pid := h.AwaitPid("public/pid")

	nobody := h.As("nobody")
	for _, script := range []string{
		"ls home/workers/n",
		fmt.Sprintf("cat /proc/%d/environ", pid),
		"kill -0 $PPID",
		`ALLOT_SUPERVISOR=$(cat public/socket) "$ALLOT_BIN" barrier`,
	} {
		nobody.Allot("run", "sh", "-c", "! "+script)
	}
	nobody.Allot("run", "--grace", "0", "sh", "-c", `setsid sh -c 'trap "" TERM; echo $$ > public/left; exec sleep 600' & until [ -s public/left ]; do sleep 0.05; done`)
	if harness.Alive(h.AwaitPid("public/left")) {
		t.Error("a process has outlived its attempt")
	}
	h.Release()
	gang.Exits(0)
}

func TestWorkerThatIsNotRootRunsOnlyAllowedUsersAsItself(t *testing.T) {
	h := harness.NewSharedHost(t)
	joiner := h.With("--worker")
	cmd := joiner.Command("worker", "--node-name", "n", "--declare", "cpus=4", "--allow-users", "ada, bo")
	cmd.Env = append(cmd.Env, "ALLOT_HOME="+h.Path("public/home"), "ALLOT_CLAIMS_DIR="+h.Path("public/claims"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: harness.NobodyID, Gid: harness.NobodyID}}
	worker := h.Launch(cmd)
	h.AwaitReady("n")
	h.Start("nodes").Says("ada,bo,nobody")

	for _, user := range []string{"ada", "nobody"} {
		h.As(user).WantOutput("65534 nobody\n", "run", "--clean-env", "sh", "-c", "echo $(id -u) $USER")
	}
	h.As("daemon").Start("run", "true").Exits(125).Says("daemon")
	h.Start("run", "true").Exits(125)

	seen := h.As("ada").Start("run", "sh", "-c", fmt.Sprintf("env; cat /proc/$PPID/environ /proc/%d/environ", worker.Pid)).Exits(1)
	if strings.Contains(seen.Stdout(), "ALLOT_TOKEN") || !strings.Contains(seen.Stdout(), "GOMAXPROCS") {
		t.Errorf("a task saw %s", seen)
	}

	for _, token := range harness.Query[[]struct{ ID, Kind string }](h.Sandbox, "token", "list") {
		if token.Kind == "worker" {
			h.Allot("token", "revoke", token.ID)
		}
	}
	worker.Exits(1).Says("revoked")
}

func TestRootWorkerWithAllowUsersRunsOnlyThemAsThemselves(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.StartWorker("n", "--allow-users", "nobody")
	h.As("nobody").WantOutput("65534\n", "run", "id", "-u")
	h.WantOutput("0\n", "run", "id", "-u")
	h.As("daemon").Start("run", "true").Exits(125)
}

func ownerOf(h *harness.SharedHost, name string) string {
	info, err := os.Stat(h.Path(name))
	h.Check(err)
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d:%d", stat.Uid, stat.Gid)
}

// newOpenSandbox returns a sandbox of root's in which every user may write.
func newOpenSandbox(t *testing.T) *harness.Sandbox {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	s := harness.New(t)
	s.Check(errors.Join(os.Chmod(s.Dir, 0o777|os.ModeSticky), os.Chmod(filepath.Dir(s.Dir), 0o711)))
	return s
}

func TestRootsSocketKnowsEachCallerByUid(t *testing.T) {
	s := newOpenSandbox(t)
	s.StartServer()
	s.StartWorker("n")
	s.Allot("run", "echo", "root's own")

	s.AsUnixUser(1_234_567, "run", "-d", "--wait-for-nodes", "--gpu", "64", "true").Exits(0)
	s.AsUnixUser(1_234_568, "jobs").Exits(0).Says("1234567")
	s.AsUnixUser(1_234_568, "cancel", "2").Exits(1).Says("belongs to 1234567")
	s.AsUnixUser(1_234_567, "logs", "1").Exits(1).Says("belongs to root")
	s.AsUnixUser(1_234_567, "token", "list").Exits(1).Says("not an administrator")
	s.AsUnixUser(1_234_567, "cancel", "last").Exits(0)
}

func TestOrdinaryUsersCannotUseRootsHome(t *testing.T) {
	s := newOpenSandbox(t)
	s.StartServer()
	s.StartWorker("n")
	s.Allot("run", "true")
	for _, command := range []string{"up", "down", "server"} {
		s.AsUnixUser(1_234_567, command).Exits(1).Says("belongs to root: run this as root")
	}
	s.AsUnixUser(1_234_567, "server", "backup", "copy.db").Exits(1).Says("run this as the server's user")
	for _, name := range s.List("home") {
		if info, err := os.Stat(s.Path("home/" + name)); err == nil && name != "allot.sock" && info.Mode().Perm()&0o066 != 0 {
			t.Errorf("%s has mode %s", name, info.Mode())
		}
	}
}

func TestAClientRefusesASocketThatAnotherUserPlanted(t *testing.T) {
	planted := newOpenSandbox(t)
	planted.AsUnixUser(1_234_567, "server").Says("serving")
	planted.Refuses(125, "belongs to another user", "run", "true")
}
