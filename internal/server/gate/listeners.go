package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/cork"
	"github.com/allot/allot/internal/server/rpc"
)

// ListenUnix listens on the server's socket.
func ListenUnix(path string) (net.Listener, error) {
	listener, err := unixsock.Listen(path)
	if err != nil {
		return nil, err
	}
	// Anybody who can reach the socket may connect. Admit decides on each request, and says why it
	// refuses.
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// authoritySecret names the server's own authority in the store, where standbys find it.
const authoritySecret = "authority"

// certificates are what the server shows its clients. Each is read when first needed.
type certificates struct {
	mu       sync.Mutex
	own      *auth.Authority
	operator *auth.OperatorCertificate
	files    string // the state of the operator's files when they were last read
}

// ListenTLS listens on the settings' address. It shows the operator's certificate, if there is one,
// except to clients whose tokens pin the server's own authority. Those tokens therefore stay good.
func (g *Gate) ListenTLS(ctx context.Context) (net.Listener, error) {
	own, err := g.ownAuthority(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := g.operatorCertificate(); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", g.settings.Load().Listen)
	if err != nil {
		return nil, err
	}
	g.log.Info("listening", "url", "https://"+listener.Addr().String())
	return tls.NewListener(cork.Listener{Listener: listener}, &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if operator, _ := g.operatorCertificate(); operator != nil && !auth.WantsOwnAuthority(hello) {
				return operator.Certificate, nil
			}
			return own.Certificate()
		},
	}), nil
}

// Anchor returns the authority that a new token pins: the operator's, or else the server's own.
func (g *Gate) Anchor(ctx context.Context) (auth.Anchor, error) {
	switch operator, err := g.operatorCertificate(); {
	case err != nil:
		return auth.Anchor{}, connect.NewError(connect.CodeFailedPrecondition, err)
	case operator != nil:
		return operator.Anchor, nil
	}
	own, err := g.ownAuthority(ctx)
	if err != nil {
		return auth.Anchor{}, rpc.StoreError(err)
	}
	return own.Anchor(), nil
}

func (g *Gate) ownAuthority(ctx context.Context) (*auth.Authority, error) {
	c := &g.certificates
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.own != nil {
		return c.own, nil
	}
	text, err := g.db.Secret(ctx, authoritySecret, auth.GenerateAuthority)
	if err != nil {
		return nil, err
	}
	machine, _ := os.Hostname()
	listening, _, _ := net.SplitHostPort(g.settings.Load().Listen)
	c.own, err = auth.ParseAuthority(text, []string{"localhost", "127.0.0.1", "::1", machine, listening})
	return c.own, err
}

// operatorCertificate returns the certificate that the settings name, or nil if they name none. It
// reads the files again when they change, and keeps the last good certificate while they are at fault.
func (g *Gate) operatorCertificate() (*auth.OperatorCertificate, error) {
	settings := g.settings.Load()
	if settings.TLSCert == "" {
		return nil, nil
	}
	files := fileState(settings.TLSCert) + fileState(settings.TLSKey)
	c := &g.certificates
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.operator != nil && c.files == files {
		return c.operator, nil
	}
	c.files = files
	fresh, err := auth.LoadOperatorCertificate(settings.TLSCert, settings.TLSKey)
	switch {
	case c.operator == nil:
	case err != nil:
		g.log.Warn("keeping the last certificate", "error", err)
		return c.operator, nil
	case fresh.Anchor.Pin() != c.operator.Anchor.Pin():
		g.log.Warn("the new certificate has another authority or first name, so tokens made under the last one may no longer work")
	}
	c.operator = fresh
	return fresh, err
}

func fileState(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintln(path, info.Size(), info.ModTime())
}
