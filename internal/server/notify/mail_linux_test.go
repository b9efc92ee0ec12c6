package notify

import (
	"crypto/tls"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config"
)

// answerGreeting plays a mail server until its client hangs up, and returns how it was sent a password.
func answerGreeting(conn net.Conn, secure *tls.Config, offersTLS bool) (password string) {
	defer conn.Close()
	password = "not at all"
	text := textproto.NewConn(conn)
	for reply := "220 ready"; text.PrintfLine("%s", reply) == nil; {
		if reply == "220 begin" {
			conn = tls.Server(conn, secure)
			text = textproto.NewConn(conn)
		}
		line, _ := text.ReadLine()
		switch command, _, _ := strings.Cut(line, " "); {
		case command == "EHLO" && offersTLS:
			reply = "250-mail\r\n250 STARTTLS"
		case command == "EHLO":
			reply = "250 mail"
		case command == "STARTTLS":
			reply = "220 begin"
		case command == "AUTH":
			reply, password = "235 welcome", "in the clear"
			if _, encrypted := conn.(*tls.Conn); encrypted {
				password = "encrypted"
			}
		default:
			return password
		}
	}
	return password
}

func TestAPasswordLeavesTheMachineOnlyOverTLS(t *testing.T) {
	certified := httptest.NewTLSServer(nil) // only for its certificate, which is example.com's
	certified.Close()
	roots := filepath.Join(t.TempDir(), "roots.pem")
	expect.OK(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw}), 0o600))
	t.Setenv("SSL_CERT_FILE", roots)
	listener := expect.Value(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	for _, c := range []struct {
		name           string // which the client believes that it has reached
		tls, offersTLS bool
		want           string
	}{
		{"example.com", false, true, "encrypted"},
		{"example.com", true, false, "encrypted"},
		{"example.com", false, false, "not at all"},
		{"example.org", false, true, "not at all"},
		{"localhost", false, true, "in the clear"},
	} {
		client := expect.Value(net.Dial("tcp", listener.Addr().String()))
		server := expect.Value(listener.Accept())
		if c.tls {
			server = tls.Server(server, certified.TLS)
		}
		heard := make(chan string)
		go func() { heard <- answerGreeting(server, certified.TLS, c.offersTLS) }()
		_, err := greet(client, config.Mail{Server: config.MailServer{Address: c.name + ":25", TLS: c.tls}, User: "u", Password: "p"})
		client.Close()
		if got := <-heard; got != c.want || (err != nil) != (c.want == "not at all") {
			t.Errorf("%+v: the password went %s; error: %v", c, got, err)
		}
	}
}
