package notify

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"net/smtp"
	"net/textproto"
	"os"
	"strings"
	"time"

	"github.com/allot/allot/internal/config"
)

// sendMail hands a message to the mail server.
func sendMail(ctx context.Context, settings config.Mail, to string, m message) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", settings.Server.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client, err := greet(conn, settings)
	if err == nil {
		err = transfer(client, settings.From, to, m)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", settings.Server.Address, cmp.Or(ctx.Err(), err))
	}
	_ = client.Quit() // the message has been accepted
	return nil
}

// greet begins a session, which is encrypted if the server allows. The password is never sent in the clear,
// other than to this machine.
func greet(conn net.Conn, settings config.Mail) (*smtp.Client, error) {
	host, _, _ := net.SplitHostPort(settings.Server.Address)
	secure := &tls.Config{ServerName: host}
	if settings.Server.TLS {
		conn = tls.Client(conn, secure)
	}
	client, err := smtp.NewClient(conn, host)
	if err != nil {
		return nil, err
	}
	me, _ := os.Hostname()
	if err := client.Hello(cmp.Or(me, "localhost")); err != nil {
		return nil, err
	}
	// A mail server on this machine seldom has a certificate that could be verified, and needs none.
	local := host == "localhost" || net.ParseIP(host).IsLoopback()
	if offered, _ := client.Extension("STARTTLS"); offered && !settings.Server.TLS && !local {
		if err := client.StartTLS(secure); err != nil {
			return nil, err
		}
	}
	if settings.User == "" {
		return client, nil
	}
	return client, client.Auth(smtp.PlainAuth("", settings.User, settings.Password, host))
}

// transfer sends one message. A refusal of its addresses is not final, since a change of settings may mend it.
func transfer(client *smtp.Client, from mail.Address, to string, m message) error {
	if err := client.Mail(from.Address); err != nil {
		return err
	}
	if err := client.Rcpt(to); err != nil {
		return err
	}
	data, err := client.Data()
	if err != nil {
		return err
	}
	err = cmp.Or(writeMail(data, from, to, m), data.Close())
	if reply, ok := errors.AsType[*textproto.Error](err); ok && reply.Code/100 == 5 {
		return fmt.Errorf("%w: %w", errRejected, err)
	}
	return err
}

func writeMail(w io.Writer, from mail.Address, to string, m message) error {
	for _, header := range [][2]string{
		{"From", from.String()},
		{"To", (&mail.Address{Address: to}).String()},
		{"Subject", encodeHeader(m.subject)},
		{"Date", m.at.Format(time.RFC1123Z)},
		{"Message-ID", "<" + m.id + from.Address[strings.LastIndex(from.Address, "@"):] + ">"},
		{"Auto-Submitted", "auto-generated"},
		{"MIME-Version", "1.0"},
		{"Content-Type", "text/plain; charset=utf-8"},
		{"Content-Transfer-Encoding", "quoted-printable"},
	} {
		fmt.Fprintf(w, "%s: %s\r\n", header[0], header[1])
	}
	fmt.Fprint(w, "\r\n")
	body := quotedprintable.NewWriter(w)
	_, err := io.WriteString(body, m.body)
	return cmp.Or(err, body.Close())
}

// encodeHeader returns a header's value that a mail reader shows as text. A reader would decode what looks like
// an encoded word, so a zero-width space breaks that up, and has the whole encoded.
func encodeHeader(text string) string {
	encoded := mime.QEncoding.Encode("utf-8", strings.ReplaceAll(text, "=?", "=\u200b?"))
	return strings.ReplaceAll(encoded, "?= =?", "?=\r\n =?")
}
