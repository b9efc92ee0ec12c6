package auth

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

func handshake(pin Pin, certificate *tls.Certificate) error {
	listener := expect.Value(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{*certificate}}))
	defer listener.Close()
	go func() {
		conn := expect.Value(listener.Accept())
		defer conn.Close()
		_ = conn.(*tls.Conn).Handshake()
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), pin.ClientConfig())
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func newAuthority() *Authority {
	return expect.Value(ParseAuthority(expect.Value(GenerateAuthority()), []string{"head", "127.0.0.1", "", "né"}))
}

func TestAPinAcceptsOnlyItsAuthority(t *testing.T) {
	ours, theirs := newAuthority(), newAuthority()
	pin, genuine, foreign := ours.Anchor().Pin(), expect.Value(ours.Certificate()), expect.Value(theirs.Certificate())
	if err := handshake(pin, genuine); err != nil {
		t.Error(err)
	}
	for name, certificate := range map[string]*tls.Certificate{
		"another authority's":          foreign,
		"one with our root attached":   {Certificate: [][]byte{foreign.Certificate[0], genuine.Certificate[1]}, PrivateKey: foreign.PrivateKey},
		"ours, with another key":       {Certificate: genuine.Certificate, PrivateKey: foreign.PrivateKey},
		"one that our leaf has signed": expect.Value(issue(leafFor(OwnName), genuine)),
	} {
		if handshake(pin, certificate) == nil {
			t.Errorf("accepted %s", name)
		}
	}
	if err := errors.Join(genuine.Leaf.VerifyHostname("head"), genuine.Leaf.VerifyHostname("127.0.0.1")); err != nil {
		t.Error(err)
	}
}

func TestTheServersCertificateNeverExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newAuthority()
		for range 100 {
			certificate := expect.Value(authority.Certificate())
			time.Sleep(29 * day)
			if err := authority.Anchor().Pin().verify([]*x509.Certificate{certificate.Leaf, authority.root.Leaf}); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func leafFor(names ...string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, DNSNames: names, NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(day)}
}

func issuerUnder(parent *tls.Certificate) *tls.Certificate {
	template := leafFor()
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
	return expect.Value(issue(template, parent))
}

// brought reads the first n certificates of a chain as the operator's file.
func brought(pair *tls.Certificate, n int, systemRoots ...*x509.Certificate) (*OperatorCertificate, error) {
	text := expect.Value(encodePair(&tls.Certificate{Certificate: pair.Certificate[:n], PrivateKey: pair.PrivateKey}))
	return parseOperatorCertificate(text, text, poolOf(systemRoots...))
}

func TestAPublicAuthorityIsTrustedOnlyForTheName(t *testing.T) {
	root := issuerUnder(nil)
	// Each comes through an intermediate of its own, in a file without the root.
	obtain := func(names ...string) *OperatorCertificate {
		return expect.Value(brought(expect.Value(issue(leafFor(names...), issuerUnder(root))), 2, root.Leaf))
	}
	pin := obtain("allot.example.org").Anchor.Pin()
	if err := handshake(pin, obtain("new.example.org", "allot.example.org").Certificate); err != nil {
		t.Errorf("after a renewal: %v", err)
	}
	if err := handshake(pin, obtain("other.example.org").Certificate); !errors.Is(err, ErrWrongServer) {
		t.Errorf("another customer's certificate: %v", err)
	}
}

func TestTheOperatorsFiles(t *testing.T) {
	private := issuerUnder(nil)
	expired, byAddress := leafFor("a"), leafFor()
	expired.NotAfter = time.Now().Add(-time.Hour)
	byAddress.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	for _, c := range []struct {
		name      string
		pair      *tls.Certificate
		n         int
		complaint string
	}{
		{"a private authority", expect.Value(issue(leafFor("a"), private)), 2, ""},
		{"self-signed", expect.Value(issue(leafFor("a"), nil)), 1, ""},
		{"a wildcard", expect.Value(issue(leafFor("*.example.org"), private)), 2, ""},
		{"an address", expect.Value(issue(byAddress, private)), 2, ""},
		{"no issuer", expect.Value(issue(leafFor("a"), private)), 1, "must follow it in the file"},
		{"no name", expect.Value(issue(leafFor(), private)), 2, "subjectAltName"},
		{"expired", expect.Value(issue(expired, private)), 2, "expired"},
	} {
		loaded, err := brought(c.pair, c.n)
		if err == nil {
			err = handshake(loaded.Anchor.Pin(), loaded.Certificate)
		}
		if (err == nil) != (c.complaint == "") || err != nil && !strings.Contains(err.Error(), c.complaint) {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}
