package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"sync"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/cork"
)

// authoritySecret names the server's own authority in the store, where standbys find it.
const authoritySecret = "authority"

// certificates are what the server shows its clients. Each is read when first needed.
type certificates struct {
	mu       sync.Mutex
	own      *auth.Authority
	operator *auth.OperatorCertificate
	files    string // the state of the operator's files when they were last read
}

// listenTLS listens on the settings' address. A token that pins the server's own
// authority stays good after the operator has brought a certificate.
func (s *Server) listenTLS(ctx context.Context) (net.Listener, error) {
	own, err := s.ownAuthority(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := s.operatorCertificate(); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.settings.Load().Listen)
	if err != nil {
		return nil, err
	}
	s.log.Info("listening", "url", "https://"+listener.Addr().String())
	return tls.NewListener(cork.Listener{Listener: listener}, &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if operator, _ := s.operatorCertificate(); operator != nil && !auth.WantsOwnAuthority(hello) {
				return operator.Certificate, nil
			}
			return own.Certificate()
		},
	}), nil
}

// anchor returns what a new token pins.
func (s *Server) anchor(ctx context.Context) (auth.Anchor, error) {
	switch operator, err := s.operatorCertificate(); {
	case err != nil:
		return auth.Anchor{}, connect.NewError(connect.CodeFailedPrecondition, err)
	case operator != nil:
		return operator.Anchor, nil
	}
	own, err := s.ownAuthority(ctx)
	if err != nil {
		return auth.Anchor{}, storeFailure(err)
	}
	return own.Anchor(), nil
}

func (s *Server) ownAuthority(ctx context.Context) (*auth.Authority, error) {
	c := &s.door.certificates
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.own != nil {
		return c.own, nil
	}
	text, err := s.db.Secret(ctx, authoritySecret, auth.GenerateAuthority)
	if err != nil {
		return nil, err
	}
	machine, _ := os.Hostname()
	listening, _, _ := net.SplitHostPort(s.settings.Load().Listen)
	c.own, err = auth.ParseAuthority(text, []string{"localhost", "127.0.0.1", "::1", machine, listening})
	return c.own, err
}

// operatorCertificate returns nil if the settings name none. It reads the files
// again when they change, and keeps the last good ones while they are at fault.
func (s *Server) operatorCertificate() (*auth.OperatorCertificate, error) {
	settings := s.settings.Load()
	if settings.TLSCert == "" {
		return nil, nil
	}
	files := fileState(settings.TLSCert) + fileState(settings.TLSKey)
	c := &s.door.certificates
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
		s.log.Warn("keeping the last certificate", "error", err)
		return c.operator, nil
	case fresh.Anchor.Pin() != c.operator.Anchor.Pin():
		s.log.Warn("the new certificate has another authority or first name, so tokens made under the last one may no longer work")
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
