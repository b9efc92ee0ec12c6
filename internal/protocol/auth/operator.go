package auth

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/base/textfile"
)

const maxPEMBytes = 1 << 20

// OperatorCertificate is a server certificate that the operator has supplied.
type OperatorCertificate struct {
	Certificate *tls.Certificate // its chain ends with Anchor.Authority, which clients know only by its hash
	Anchor      Anchor
}

// LoadOperatorCertificate reads a chain and its key, in PEM. If the chain leads to one of the system's
// roots, that root is its authority, since public authorities change their intermediates between
// renewals. Otherwise the authority is the last certificate in the file.
func LoadOperatorCertificate(certFile, keyFile string) (*OperatorCertificate, error) {
	certText, certErr := textfile.Read(certFile, maxPEMBytes)
	keyText, keyErr := textfile.Read(keyFile, maxPEMBytes)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	systemRoots, _ := x509.SystemCertPool() // a host without them can still use a private authority
	loaded, err := parseOperatorCertificate(certText, keyText, cmp.Or(systemRoots, x509.NewCertPool()))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", certFile, err)
	}
	return loaded, nil
}

func parseOperatorCertificate(certText, keyText []byte, systemRoots *x509.CertPool) (*OperatorCertificate, error) {
	pair, err := tls.X509KeyPair(certText, keyText)
	if err != nil {
		return nil, err
	}
	chain, err := x509.ParseCertificates(slices.Concat(pair.Certificate...))
	if err != nil {
		return nil, err
	}
	if found, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: systemRoots, Intermediates: poolOf(chain[1:]...)}); err == nil {
		root := slices.MinFunc(found, func(a, b []*x509.Certificate) int { return len(a) - len(b) })
		if last := root[len(root)-1]; !last.Equal(chain[len(chain)-1]) {
			chain, pair.Certificate = append(chain, last), append(pair.Certificate, last.Raw)
		}
	}
	anchor := Anchor{Authority: chain[len(chain)-1]}
	switch leaf := pair.Leaf; {
	case len(chain) == 1 && leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature) != nil:
		return nil, fmt.Errorf("the certificate of its issuer, %s, must follow it in the file", leaf.Issuer)
	case len(leaf.DNSNames) > 0:
		anchor.Name = leaf.DNSNames[0]
	case len(leaf.IPAddresses) > 0:
		anchor.Name = leaf.IPAddresses[0].String()
	default:
		return nil, errors.New("the certificate names no host: give it a subjectAltName")
	}
	if err := anchor.Pin().verify(chain); err != nil {
		return nil, fmt.Errorf("no client would accept it: %w", err)
	}
	return &OperatorCertificate{&pair, anchor}, nil
}
