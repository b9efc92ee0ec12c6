package harness

import (
	"regexp"
	"strings"

	"github.com/allot/allot/internal/base/unixuser"
)

// TLSServer is a server that listens over TLS. Its sandbox reaches it on the socket.
type TLSServer struct {
	*Sandbox
	Server *Process
	URL    string
	Self   string // the user whose tasks the test's workers can run
}

// StartTLSServer starts a server on a free port, with the given text as its server file.
func (s *Sandbox) StartTLSServer(file string) *TLSServer {
	s.Helper()
	s.Write("server.yaml", file)
	self, err := unixuser.Self()
	s.Check(err)
	l := &TLSServer{Sandbox: s, Self: self.Name, Server: s.StartServer("--listen", "127.0.0.1:0", "--config", "server.yaml")}
	l.URL = regexp.MustCompile(`https://[\d.:]+`).FindString(l.Server.Stderr())
	return l
}

// NewToken returns the token that `allot token create` makes with these flags.
func (l *TLSServer) NewToken(flags ...string) string {
	l.Helper()
	return strings.TrimSuffix(l.Allot(append([]string{"token", "create"}, flags...)...), "\n")
}

// TokenID returns the id by which a token is revoked.
func TokenID(token string) string { return strings.Split(token, "_")[1] }

// OtherMachine returns a machine that has only the given variables to find a server by.
func (s *Sandbox) OtherMachine(name string, env ...string) *Sandbox {
	return s.WithEnv("ALLOT_HOME=" + s.Path(name)).WithEnv(env...)
}

// WithToken returns another machine, which reaches the server over TLS with a token.
func (l *TLSServer) WithToken(token string) *Sandbox {
	return l.OtherMachine("elsewhere", "ALLOT_SERVER="+l.URL, "ALLOT_TOKEN="+token)
}

// RemoteCluster is a server, a worker and a user, who all meet over TLS.
type RemoteCluster struct {
	*TLSServer
	Laptop           *Sandbox
	Worker           *Process
	Token, NodeToken string
}

// StartRemoteCluster starts a server with the given text as its server file, and the worker of node n.
func (s *Sandbox) StartRemoteCluster(file string) *RemoteCluster {
	s.Helper()
	c := &RemoteCluster{TLSServer: s.StartTLSServer(file)}
	c.Token, c.NodeToken = c.NewToken("--user", c.Self), c.NewToken("--worker")
	c.Laptop = c.WithToken(c.Token)
	c.RestartWorker()
	return c
}

// RestartWorker starts the worker, which must not be running, and waits until it has joined.
func (c *RemoteCluster) RestartWorker() {
	c.Helper()
	c.Worker = c.WithToken(c.NodeToken).Start("worker", "--node-name", "n", "--declare", "cpus=8", "--declare", "gpu=1").Says("joined")
}

// RestartServer starts the server, which must not be running, at the address that it had.
func (c *RemoteCluster) RestartServer() {
	c.Helper()
	c.Server = c.StartServer("--listen", strings.TrimPrefix(c.URL, "https://"), "--config", "server.yaml")
}
