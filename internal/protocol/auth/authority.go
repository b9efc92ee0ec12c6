package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/lazy"
)

// OwnName is a host name in every certificate that a server's own authority issues. No real host has
// it.
const OwnName = "allot.invalid"

const (
	day           = 24 * time.Hour
	authorityLife = 100 * 365 * day
	leafLife      = 90 * day
	leafRenewal   = 30 * day
	backdating    = 7 * day // for clients whose clocks are behind
)

// Authority is a cluster's own certificate authority.
type Authority struct {
	root  tls.Certificate
	hosts []string

	mu     sync.Mutex
	leaf   *tls.Certificate
	issued time.Time
}

// GenerateAuthority returns a new authority's certificate and private key, in PEM.
func GenerateAuthority() ([]byte, error) {
	root, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "allot authority " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-backdating),
		NotAfter:              time.Now().Add(authorityLife),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}, nil)
	if err != nil {
		return nil, err
	}
	return encodePair(root)
}

// ParseAuthority reads what GenerateAuthority wrote. The certificates that it issues name hosts as well
// as OwnName, for clients other than allot.
func ParseAuthority(text []byte, hosts []string) (*Authority, error) {
	root, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, fmt.Errorf("the stored certificate authority is damaged: %w", err)
	}
	return &Authority{root: root, hosts: hosts}, nil
}

// Anchor returns what clients of the authority's servers trust.
func (a *Authority) Anchor() Anchor { return Anchor{a.root.Leaf, OwnName} }

// Certificate returns the server's certificate. It issues a new one long before the last one expires.
func (a *Authority) Certificate() (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now().Round(0) // clients go by the wall clock, even if it jumps
	if age := now.Sub(a.issued); age >= 0 && age < leafRenewal {
		return a.leaf, nil
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: OwnName},
		DNSNames:    []string{OwnName},
		NotBefore:   now.Add(-backdating),
		NotAfter:    now.Add(leafLife),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range a.hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if hostName().MatchString(host) {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	leaf, err := issue(template, &a.root)
	if err == nil {
		a.leaf, a.issued = leaf, now
	}
	return leaf, err
}

var hostName = lazy.Regexp(`^[\w-]+(\.[\w-]+)*$`)

// issue makes a new key and a certificate for it, signed by parent, and returns them with the whole
// chain. If parent is nil, the certificate signs itself.
func issue(template *x509.Certificate, parent *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: slices.Concat([][]byte{der}, parent.Certificate), PrivateKey: key, Leaf: leaf}, err
}

func encodePair(pair *tls.Certificate) ([]byte, error) {
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	for _, der := range pair.Certificate {
		text = append(text, encodeCertificate(der)...)
	}
	return text, err
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
