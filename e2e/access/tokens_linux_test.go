package access

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func joinWith(l *harness.TLSServer, token string) *harness.Process {
	l.Helper()
	return l.WithToken(token).Start("worker", "--node-name", "n", "--declare", "cpus=4").Says("joined")
}

func TestARefusedClientIsToldWhy(t *testing.T) {
	l := harness.New(t).StartTLSServer("")
	user, node := l.NewToken("--user", "u1"), l.NewToken("--worker")
	other := &harness.TLSServer{Sandbox: l.OtherMachine("other")}
	other.StartServer()
	foreign := other.NewToken("--worker")

	l.WithToken(foreign).Refuses(1, "the token was not sent", "jobs")
	l.WithToken(foreign).Refuses(1, "the token was not sent", "worker")
	l.WithToken(foreign).Refuses(125, "the token was not sent", "run", "true")
	l.WithToken(user[:len(user)-5]).Refuses(1, "mistyped or cut short", "jobs")
	l.WithToken("").Refuses(1, "needs a token", "jobs")
	l.WithToken(node).Refuses(1, "can only join", "jobs")
	l.WithToken(user).Refuses(1, "may not join", "worker")
	l.WithToken(user).Refuses(1, "not an administrator", "token", "create", "--user", "u1", "--admin")
	l.OtherMachine("a", "ALLOT_SERVER="+strings.Replace(l.URL, "https", "http", 1), "ALLOT_TOKEN="+user).Refuses(1, "no plain-text mode", "jobs")
}

func TestAnExpiredTokenIsRefusedAndStaysListed(t *testing.T) {
	l := harness.New(t).StartTLSServer("")
	l.NewToken("--user", "u1")
	l.NewToken("--worker")
	brief := l.WithToken(l.NewToken("--user", "u1", "--expires", "1s"))
	l.Await("the token to expire", func() bool { return brief.Command("jobs").Run() != nil })
	brief.Refuses(1, "expired at", "jobs")
	if tokens := harness.Query[[]struct{ Kind, State string }](l.Sandbox, "token", "list"); fmt.Sprint(tokens) != "[{user active} {worker active} {user expired}]" {
		t.Errorf("tokens: %v", tokens)
	}
}

func TestRevocationEndsAStreamAndAWorker(t *testing.T) {
	l := harness.New(t).StartTLSServer("")
	user, node := l.NewToken("--user", l.Self), l.NewToken("--worker")
	worker := joinWith(l, node)
	run := l.WithToken(user).Start("run", "--", "sh", "-c", "echo begun; "+harness.UntilReleased).Says("begun")

	l.Allot("token", "revoke", harness.TokenID(user))
	run.Exits(125).Says("has been revoked")
	l.Allot("token", "revoke", harness.TokenID(node))
	worker.Exits(1).Says("has been revoked")

	// The job goes on, and a new token may take the node's name and its task.
	joinWith(l, l.NewToken("--worker"))
	l.Release()
	l.Allot("wait", "1")
}

// startWithTwoUsers starts a server on which u1 and u2 each have a queue and a job. lead administers the queue of u1.
func startWithTwoUsers(t *testing.T) (l *harness.TLSServer, u1, u2, lead *harness.Sandbox) {
	l = harness.New(t).StartTLSServer(`
groups: {research: [u1]}
queues:
  - {name: group, capacity: 1w, submitters: ["@research"], admins: [lead]}
  - {name: user, capacity: 1w, submitters: [u2]}
`)
	as := func(user string) *harness.Sandbox { return l.WithToken(l.NewToken("--user", user)) }
	u1, u2, lead = as("u1"), as("u2"), as("lead")
	u1.Allot("run", "-d", "--queue", "group", "--env", "KEY=private", "--", "train", "--key=private")
	u2.Allot("run", "-d", "--queue", "user", "true")
	return l, u1, u2, lead
}

func TestAQueueTakesJobsOnlyFromItsSubmitters(t *testing.T) {
	_, u1, u2, _ := startWithTwoUsers(t)
	u1.Refuses(125, "u1", "run", "-d", "--queue", "user", "true")
	u2.Refuses(125, "u2", "run", "-d", "--queue", "group", "true")
	u2.Refuses(1, "u2", "update", "last", "--queue", "group")
}

func TestAJobIsPrivateToItsOwnerAndAdministrators(t *testing.T) {
	l, u1, u2, lead := startWithTwoUsers(t)
	for _, command := range []string{"logs", "cancel", "retry", "update --pause"} {
		u2.Refuses(1, "job 1 belongs to u1", append(strings.Fields(command), "1")...)
	}
	lead.Refuses(1, "job 2 belongs to u2", "cancel", "2")
	if seen := u2.Allot("jobs") + u2.Allot("show", "1") + u2.Allot("why", "1"); strings.Contains(seen, "private") || !strings.Contains(seen, "u1") {
		t.Errorf("another user sees %s", seen)
	}
	u1.Allot("logs", "1")
	lead.Allot("cancel", "1")
	l.WithToken(l.NewToken("--user", "operator", "--admin")).Allot("cancel", "2")
}

// savedLogin is where `allot login` keeps a token.
const savedLogin = ".config/allot/login.json"

// newLaptop returns a server, and a machine that does not know of it yet.
func newLaptop(t *testing.T) (*harness.TLSServer, *harness.Sandbox) {
	if _, err := os.Stat("/var/lib/allot/allot.sock"); err == nil {
		t.Skip("this machine has a server of its own")
	}
	l := harness.New(t).StartTLSServer("")
	return l, l.OtherMachine("laptop", "ALLOT_HOME=")
}

func TestLoginKeepsAUsersTokenUntilLogout(t *testing.T) {
	l, laptop := newLaptop(t)
	token := l.NewToken("--user", "u1")
	login := func(input string) *harness.Process {
		return laptop.StartWithInput(strings.NewReader(input), "login", l.URL)
	}
	laptop.Refuses(1, "this is a token, not an address", "login", token)
	login(l.NewToken("--worker")).Exits(1).Says("can only join")
	if l.Read(savedLogin) != "" {
		t.Error("a refused token was saved")
	}

	login("\ufeff" + token + "\r\n").Exits(0).Says("as u1")
	if info, err := os.Stat(l.Path(savedLogin)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the login: %v, %v", info, err)
	}
	laptop.Allot("run", "-d", "true")
	if jobs := harness.Query[[]struct{ User string }](l.Sandbox, "jobs"); len(jobs) != 1 || jobs[0].User != "u1" {
		t.Errorf("jobs: %v", jobs)
	}
	laptop.Allot("logout")
	if l.Read(savedLogin) != "" {
		t.Error("the login is still there")
	}
}

func TestLoginOnATerminalHidesTheToken(t *testing.T) {
	l, laptop := newLaptop(t)
	token := l.NewToken("--user", "u1")
	prompted, keyboard, drained := laptop.StartOnTerminal("login", l.URL)
	l.Await("a prompt", func() bool { return strings.Contains(l.Read("screen"), "token: ") })
	fmt.Fprint(keyboard, token+"\r")
	prompted.Exits(0)
	<-drained
	if !strings.Contains(l.Read(savedLogin), token) || strings.Contains(l.Read("screen"), token[16:40]) {
		t.Errorf("the token was not saved, or was shown: %s", l.Read("screen"))
	}
}
