package access

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// callAsCurl makes a call as a client that knows nothing of pins, and returns the certificate that it met.
func callAsCurl(l *harness.TLSServer, token, name string) *x509.Certificate {
	l.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(l.Allot("token", "authority")))
	request, err := http.NewRequest(http.MethodPost, l.URL+"/allot.v1.AllotService/GetServer", strings.NewReader("{}"))
	l.Check(err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: name}, DisableKeepAlives: true}).RoundTrip(request)
	l.Check(err)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); !bytes.Contains(text, []byte(`"u1"`)) {
		l.Errorf("%s: %s", response.Status, text)
	}
	return response.TLS.PeerCertificates[0]
}

func TestTokensOutlastTheOperatorsCertificates(t *testing.T) {
	l := harness.New(t).StartTLSServer("")
	early := l.NewToken("--user", "u1")
	callAsCurl(l, early, "127.0.0.1")

	rootKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	l.Check(err)
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "root"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	rootDER, err := x509.CreateCertificate(rand.Reader, root, root, rootKey.Public(), rootKey)
	l.Check(err)
	obtain := func(subject, name string) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		l.Check(err)
		leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{Subject: pkix.Name{CommonName: subject}, DNSNames: []string{name}, NotAfter: root.NotAfter}, root, key.Public(), rootKey)
		l.Check(err)
		keyDER, err := x509.MarshalPKCS8PrivateKey(key)
		l.Check(err)
		encode := func(kind string, der []byte) string {
			return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
		}
		l.Write("chain.pem", encode("CERTIFICATE", leaf)+encode("CERTIFICATE", rootDER))
		l.Write("key.pem", encode("PRIVATE KEY", keyDER))
	}
	serves := func(subject string, tokens ...string) {
		t.Helper()
		for _, token := range tokens {
			l.WithToken(token).Allot("jobs")
		}
		if got := callAsCurl(l, early, "head.example").Subject.CommonName; got != subject {
			t.Errorf("the server shows %s, not %s", got, subject)
		}
	}
	obtain("first", "head.example")
	l.Write("server.yaml", "tls: {cert: chain.pem, key: key.pem}")
	l.Allot("reload")
	late := l.NewToken("--user", "u1")
	serves("first", early, late)

	obtain("renewed", "head.example")
	serves("renewed", early, late)
	l.Write("key.pem", "half written")
	serves("renewed", early, late)

	obtain("another customer's", "other.example")
	l.WithToken(late).Refuses(1, "not head.example", "jobs")
}
