package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/unixuser"
)

// listening is a server that listens over TLS. Its sandbox reaches it on the socket.
type listening struct {
	*sandbox
	server *process
	url    string
	self   string // the user whose tasks the test's workers can run
}

func (s *sandbox) listening(file string) *listening {
	s.Helper()
	s.write("server.yaml", file)
	self, err := unixuser.Self()
	s.check(err)
	l := &listening{sandbox: s, self: self.Name, server: s.startServer("--listen", "127.0.0.1:0", "--config", "server.yaml")}
	l.url = regexp.MustCompile(`https://[\d.:]+`).FindString(l.server.stderr())
	return l
}

func (l *listening) newToken(flags ...string) string {
	l.Helper()
	return strings.TrimSuffix(l.allot(append([]string{"token", "create"}, flags...)...), "\n")
}

// elsewhere returns a machine that has only the given variables to find a server by.
func (l *listening) elsewhere(name string, env ...string) *sandbox {
	return &sandbox{l.TB, l.dir, slices.Concat(l.env, []string{"ALLOT_HOME=" + l.path(name)}, env)}
}

func (l *listening) holding(token string) *sandbox {
	return l.elsewhere("elsewhere", "ALLOT_SERVER="+l.url, "ALLOT_TOKEN="+token)
}

func (l *listening) joinWith(token string) *process {
	l.Helper()
	return l.holding(token).start("worker", "--node-name", "n", "--declare", "cpus=4").says("joined")
}

// refuses runs a command that must fail, and say why.
func (s *sandbox) refuses(code int, why string, args ...string) {
	s.Helper()
	if p := s.start(args...).exits(code); !strings.Contains(p.stderr(), why) {
		s.Errorf("want %q: %s", why, p)
	}
}

func idOf(token string) string { return strings.Split(token, "_")[1] }

func TestJoinAndRunOverTLSLeavingNoSecretAbout(t *testing.T) {
	s := newSandbox(t)
	s.env = append(s.env, "PGPASSWORD=the-stores-password")
	l := s.listening("")
	node, user := l.newToken("--worker"), l.newToken("--user", l.self, "--admin")
	l.joinWith(node)

	// The address is not the one that the server listens on.
	laptop := l.elsewhere("laptop", "ALLOT_SERVER="+strings.Replace(l.url, "127.0.0.1", "localhost", 1), "ALLOT_TOKEN="+user, "ALLOT_STORE=postgres://u:the-stores-password@db", "MINE=passed")
	printed := laptop.allot("run", "--", "sh", "-c", `env; cat /proc/$PPID/environ /proc/$PPID/cmdline`)
	if !strings.Contains(printed, "MINE=passed") {
		t.Errorf("the task lacks its environment: %s", printed)
	}
	l.allot("token", "list")
	found := map[string]string{"command lines": fmt.Sprint(processesIn(s.dir))}
	s.check(filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, _ error) error {
		if text, _ := os.ReadFile(path); entry != nil && entry.Type().IsRegular() && string(text) != node+"\n" && string(text) != user+"\n" {
			found[path] = string(text)
		}
		return nil
	}))
	for place, text := range found {
		for _, secret := range []string{node[16:40], user[16:40], "the-stores-password"} {
			if strings.Contains(text, secret) {
				t.Errorf("%s holds %s", place, secret)
			}
		}
	}
}

func TestWhatAClientIsToldWhenItCannotGetIn(t *testing.T) {
	s := newSandbox(t)
	l := s.listening("")
	user, node := l.newToken("--user", "u1"), l.newToken("--worker")
	other := &listening{sandbox: l.elsewhere("other")}
	other.startServer()
	foreign := other.newToken("--worker")

	l.holding(foreign).refuses(1, "the token was not sent", "jobs")
	l.holding(foreign).refuses(1, "the token was not sent", "worker")
	l.holding(foreign).refuses(125, "the token was not sent", "run", "true")
	l.holding(user[:len(user)-5]).refuses(1, "mistyped or cut short", "jobs")
	l.holding("").refuses(1, "needs a token", "jobs")
	l.holding(node).refuses(1, "can only join", "jobs")
	l.holding(user).refuses(1, "may not join", "worker")
	l.holding(user).refuses(1, "not an administrator", "token", "create", "--user", "u1", "--admin")
	l.elsewhere("a", "ALLOT_SERVER="+strings.Replace(l.url, "https", "http", 1), "ALLOT_TOKEN="+user).refuses(1, "no plain-text mode", "jobs")

	brief := l.holding(l.newToken("--user", "u1", "--expires", "1s"))
	s.await("the token to expire", func() bool { return brief.command("jobs").Run() != nil })
	brief.refuses(1, "expired at", "jobs")
	if tokens := query[[]struct{ Kind, State string }](s, "token", "list"); fmt.Sprint(tokens) != "[{user active} {worker active} {user expired}]" {
		t.Errorf("tokens: %v", tokens)
	}
}

func TestRevocationEndsAStreamAndAWorker(t *testing.T) {
	l := newSandbox(t).listening("")
	user, node := l.newToken("--user", l.self), l.newToken("--worker")
	worker := l.joinWith(node)
	run := l.holding(user).start("run", "--", "sh", "-c", "echo begun; "+hold).says("begun")

	l.allot("token", "revoke", idOf(user))
	run.exits(125).says("has been revoked")
	l.allot("token", "revoke", idOf(node))
	worker.exits(1).says("has been revoked")

	// The job goes on, and a new token may take the node's name and its task.
	l.joinWith(l.newToken("--worker"))
	l.release()
	l.allot("wait", "1")
}

func TestUsersJobsAndQueues(t *testing.T) {
	l := newSandbox(t).listening(`
groups: {research: [u1]}
queues:
  - {name: group, capacity: 1w, submitters: ["@research"], admins: [lead]}
  - {name: user, capacity: 1w, submitters: [u2]}
`)
	as := func(user string) *sandbox { return l.holding(l.newToken("--user", user)) }
	u1, u2, lead := as("u1"), as("u2"), as("lead")
	u1.allot("run", "-d", "--queue", "group", "--env", "KEY=private", "--", "train", "--key=private")
	u2.allot("run", "-d", "--queue", "user", "true")
	u1.refuses(125, "u1", "run", "-d", "--queue", "user", "true")
	u2.refuses(125, "u2", "run", "-d", "--queue", "group", "true")
	u2.refuses(1, "u2", "update", "last", "--queue", "group")

	for _, command := range []string{"logs", "cancel", "retry", "update --pause"} {
		u2.refuses(1, "job 1 belongs to u1", append(strings.Fields(command), "1")...)
	}
	lead.refuses(1, "job 2 belongs to u2", "cancel", "2")
	if seen := u2.allot("jobs") + u2.allot("show", "1") + u2.allot("why", "1"); strings.Contains(seen, "private") || !strings.Contains(seen, "u1") {
		t.Errorf("another user sees %s", seen)
	}
	u1.allot("logs", "1")
	lead.allot("cancel", "1")
	l.holding(l.newToken("--user", "operator", "--admin")).allot("cancel", "2")
}

func TestLoginAndLogout(t *testing.T) {
	l := newSandbox(t).listening("")
	token := l.newToken("--user", "u1")
	laptop := l.elsewhere("laptop", "ALLOT_HOME=")
	login := func(input string) *process {
		cmd := laptop.command("login", l.url)
		cmd.Stdin = strings.NewReader(input)
		return laptop.launch(cmd)
	}
	const saved = ".config/allot/login.json"
	if _, err := os.Stat("/var/lib/allot/allot.sock"); err == nil {
		t.Skip("this machine has a server of its own")
	}
	laptop.refuses(1, "this is a token, not an address", "login", token)
	login(l.newToken("--worker")).exits(1).says("can only join")
	if l.read(saved) != "" {
		t.Error("a refused token was saved")
	}

	login("\ufeff" + token + "\r\n").exits(0).says("as u1")
	if info, err := os.Stat(l.path(saved)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the login: %v, %v", info, err)
	}
	laptop.allot("run", "-d", "true")
	if jobs := query[[]struct{ User string }](l.sandbox, "jobs"); len(jobs) != 1 || jobs[0].User != "u1" {
		t.Errorf("jobs: %v", jobs)
	}
	laptop.allot("logout")
	if l.read(saved) != "" {
		t.Error("the login is still there")
	}

	prompted, keyboard, drained := laptop.onTerminal("login", l.url)
	l.await("a prompt", func() bool { return strings.Contains(l.read("screen"), "token: ") })
	fmt.Fprint(keyboard, token+"\r")
	prompted.exits(0)
	<-drained
	if !strings.Contains(l.read(saved), token) || strings.Contains(l.read("screen"), token[16:40]) {
		t.Errorf("the token was not saved, or was shown: %s", l.read("screen"))
	}
}

// callAsCurl makes a call as a client that knows nothing of pins, and returns the certificate that it met.
func (l *listening) callAsCurl(token, name string) *x509.Certificate {
	l.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(l.allot("token", "authority")))
	request, err := http.NewRequest(http.MethodPost, l.url+"/allot.v1.AllotService/GetServer", strings.NewReader("{}"))
	l.check(err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: name}, DisableKeepAlives: true}).RoundTrip(request)
	l.check(err)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); !bytes.Contains(text, []byte(`"u1"`)) {
		l.Errorf("%s: %s", response.Status, text)
	}
	return response.TLS.PeerCertificates[0]
}

func TestTokensOutlastTheOperatorsCertificates(t *testing.T) {
	l := newSandbox(t).listening("")
	early := l.newToken("--user", "u1")
	l.callAsCurl(early, "127.0.0.1")

	rootKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	l.check(err)
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "root"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	rootDER, err := x509.CreateCertificate(rand.Reader, root, root, rootKey.Public(), rootKey)
	l.check(err)
	obtain := func(subject, name string) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		l.check(err)
		leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{Subject: pkix.Name{CommonName: subject}, DNSNames: []string{name}, NotAfter: root.NotAfter}, root, key.Public(), rootKey)
		l.check(err)
		keyDER, err := x509.MarshalPKCS8PrivateKey(key)
		l.check(err)
		encode := func(kind string, der []byte) string {
			return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
		}
		l.write("chain.pem", encode("CERTIFICATE", leaf)+encode("CERTIFICATE", rootDER))
		l.write("key.pem", encode("PRIVATE KEY", keyDER))
	}
	serves := func(subject string, tokens ...string) {
		t.Helper()
		for _, token := range tokens {
			l.holding(token).allot("jobs")
		}
		if got := l.callAsCurl(early, "head.example").Subject.CommonName; got != subject {
			t.Errorf("the server shows %s, not %s", got, subject)
		}
	}
	obtain("first", "head.example")
	l.write("server.yaml", "tls: {cert: chain.pem, key: key.pem}")
	l.allot("reload")
	late := l.newToken("--user", "u1")
	serves("first", early, late)

	obtain("renewed", "head.example")
	serves("renewed", early, late)
	l.write("key.pem", "half written")
	serves("renewed", early, late)

	obtain("another customer's", "other.example")
	l.holding(late).refuses(1, "not head.example", "jobs")
}

func TestAStorePasswordOnTheCommandLineIsHidden(t *testing.T) {
	s := newSandbox(t)
	// A database that never answers keeps the server there to be looked at.
	database, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	defer database.Close()
	server := s.start("server", "--store", "postgres://u:hunter2@"+database.Addr().String()+"/allot?sslmode=disable").says("other users can read a password")
	conn, err := database.Accept()
	s.check(err)
	shown, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", server.Process.Pid))
	s.check(errors.Join(err, database.Close(), conn.Close()))
	server.exits(1)
	if strings.Contains(string(shown)+server.stderr(), "hunter2") {
		t.Errorf("the password shows in %q or %s", shown, server)
	}
}

// asUnixUser runs allot as a user who has no account.
func (s *sandbox) asUnixUser(uid uint32, args ...string) *process {
	cmd := s.command(args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return s.launch(cmd)
}

func TestOrdinaryUsersOnRootsSocket(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	s := newSandbox(t)
	s.check(errors.Join(os.Chmod(s.dir, 0o777|os.ModeSticky), os.Chmod(filepath.Dir(s.dir), 0o711)))
	s.startServer()
	s.startWorker("n")
	s.allot("run", "echo", "root's own")

	s.asUnixUser(1_234_567, "run", "-d", "--wait-for-nodes", "--gpu", "64", "true").exits(0)
	s.asUnixUser(1_234_568, "jobs").exits(0).says("1234567")
	s.asUnixUser(1_234_568, "cancel", "2").exits(1).says("belongs to 1234567")
	s.asUnixUser(1_234_567, "logs", "1").exits(1).says("belongs to root")
	s.asUnixUser(1_234_567, "token", "list").exits(1).says("not an administrator")
	s.asUnixUser(1_234_567, "cancel", "last").exits(0)
	for _, command := range []string{"up", "down", "server"} {
		s.asUnixUser(1_234_567, command).exits(1).says("belongs to root: run this as root")
	}
	s.asUnixUser(1_234_567, "server", "backup", "copy.db").exits(1).says("run this as the server's user")
	for _, name := range s.list("home") {
		if info, err := os.Stat(s.path("home/" + name)); err == nil && name != "allot.sock" && info.Mode().Perm()&0o066 != 0 {
			t.Errorf("%s has mode %s", name, info.Mode())
		}
	}

	planted := (&listening{sandbox: s}).elsewhere("planted")
	planted.asUnixUser(1_234_567, "server").says("serving")
	planted.refuses(125, "belongs to another user", "run", "true")
}
