package auth

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// ownProtocol is the ALPN protocol that a client offers if its token pins the server's own authority.
// The server then shows it a certificate from that authority, even if it also has one from the
// operator.
const ownProtocol = "allot-own-authority"

// ErrWrongServer is wrapped by the error of a handshake that a Pin has refused.
var ErrWrongServer = errors.New("the server's certificate is not one that the token trusts, so the token was not sent")

// Pin says which certificates belong to a cluster: those that one authority has issued for one name.
// The authority's key alone would not do, since a public authority signs for anyone.
type Pin struct {
	Key  [sha256.Size]byte // the hash of the authority's public key, which outlasts its certificates
	Name string
}

func keyOf(certificate *x509.Certificate) [sha256.Size]byte {
	return sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
}

// ClientConfig returns TLS settings that accept the pinned cluster's servers, at
// any address, and no others.
func (p Pin) ClientConfig() *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13,
		// This turns off only the check against the system's roots, which verify replaces.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := p.verify(state.PeerCertificates); err != nil {
				return fmt.Errorf("%w: %w", ErrWrongServer, err)
			}
			return nil
		},
		NextProtos: []string{"h2"},
	}
	if p.Name == OwnName {
		config.NextProtos = append(config.NextProtos, ownProtocol)
	}
	return config
}

func (p Pin) verify(chain []*x509.Certificate) error {
	root := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return keyOf(c) == p.Key })
	if root < 0 {
		return errors.New("it comes from another authority")
	}
	_, err := chain[0].Verify(x509.VerifyOptions{DNSName: p.Name, Roots: poolOf(chain[root]), Intermediates: poolOf(chain[1:]...)})
	return err
}

func poolOf(certificates ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

// WantsOwnAuthority reports whether a client's token pins the server's own authority.
func WantsOwnAuthority(hello *tls.ClientHelloInfo) bool {
	return slices.Contains(hello.SupportedProtos, ownProtocol)
}

// Anchor is a Pin with its authority's certificate.
type Anchor struct {
	Authority *x509.Certificate
	Name      string
}

// Pin returns the anchor as a token carries it.
func (a Anchor) Pin() Pin { return Pin{keyOf(a.Authority), a.Name} }

// PEM returns the authority's certificate, as curl and browsers take it.
func (a Anchor) PEM() string { return string(encodeCertificate(a.Authority.Raw)) }
