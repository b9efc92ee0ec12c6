package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/url"
	"strings"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/config/yamlkeys"
)

// Notify says where the messages about users' jobs go.
type Notify struct {
	Mail    Mail
	Webhook string // for every user who has none of their own
	Users   map[string]Destinations
}

// Destinations are one user's. Either may be empty.
type Destinations struct{ Mail, Webhook string }

// Mail says how mail is sent. Without a Server, none is.
type Mail struct {
	Server         MailServer
	From           mail.Address
	Domain         string // if set, a user with no address of their own has USER@Domain
	User, Password string
}

// MailServer is an SMTP server that takes mail for any address.
type MailServer struct {
	Address string // HOST:PORT
	TLS     bool   // it speaks TLS from the first byte, rather than after STARTTLS
}

// Of returns where a user's messages go.
func (n Notify) Of(user string) Destinations {
	own := n.Users[user]
	if own.Mail == "" && n.Mail.Domain != "" {
		address := user + "@" + n.Mail.Domain
		if parsed, err := mail.ParseAddress(address); err == nil && parsed.Address == address {
			own.Mail = address
		}
	}
	return Destinations{own.Mail, cmp.Or(own.Webhook, n.Webhook)}
}

func readNotify(v yamlkeys.Value) (n Notify) {
	table := yamlkeys.Table{
		yamlkeys.Into("mail", &n.Mail, readMail),
		yamlkeys.Parsed("webhook", &n.Webhook, parseWebhook),
		{Name: "users", Read: func(v yamlkeys.Value) { n.Users = yamlkeys.Map(v, readDestinations) }},
	}
	given := v.Fields(table.Keys())
	table.Read(given)
	for _, own := range n.Users {
		if own.Mail != "" && !given.Has("mail") {
			v.Failf("a user has a mail address, but nothing can send mail: add mail: {server: HOST:PORT, from: ADDRESS} under notify")
			break
		}
	}
	return n
}

func readDestinations(v yamlkeys.Value) (d Destinations) {
	table := yamlkeys.Table{
		{Name: "mail", Read: func(v yamlkeys.Value) { d.Mail = yamlkeys.Parse(v, parseMailAddress).Address }},
		yamlkeys.Parsed("webhook", &d.Webhook, parseWebhook),
	}
	table.Read(v.Fields(table.Keys()))
	return d
}

func readMail(v yamlkeys.Value) (m Mail) {
	table := yamlkeys.Table{
		yamlkeys.Parsed("server", &m.Server, parseMailServer),
		yamlkeys.Parsed("from", &m.From, parseMailAddress),
		yamlkeys.Parsed("domain", &m.Domain, parseMailDomain),
		yamlkeys.Into("user", &m.User, yamlkeys.Value.Word),
		yamlkeys.Into("password_file", &m.Password, readPassword),
	}
	given := v.Fields(table.Keys())
	table.Read(given)
	switch {
	case !given.Has("server") || !given.Has("from"):
		v.Failf("mail takes both server and from")
	case given.Has("user") != given.Has("password_file"):
		v.Failf("mail takes both user and password_file, or neither")
	}
	return m
}

func readPassword(v yamlkeys.Value) string {
	text, err := textfile.Read(v.AbsoluteFile(), 4<<10)
	if err != nil {
		v.Fail(err)
	}
	return strings.TrimRight(string(text), "\r\n")
}

// parseMailServer reads HOST[:PORT], with or without smtp:// or smtps://. It never repeats its text, which
// may hold a password.
func parseMailServer(text string) (MailServer, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "smtp://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "smtp" && u.Scheme != "smtps" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		return MailServer{}, errors.New("write HOST:PORT, or smtps://HOST:PORT for TLS from the first byte; user and password_file are keys of their own")
	}
	const tlsPort = "465"
	if u.Scheme == "smtps" || u.Port() == tlsPort {
		return MailServer{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), tlsPort)), true}, nil
	}
	return MailServer{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "25")), false}, nil
}

func parseMailAddress(text string) (mail.Address, error) {
	address, err := mail.ParseAddress(text)
	if err != nil {
		return mail.Address{}, fmt.Errorf("%q is not one mail address", text)
	}
	return *address, nil
}

func parseMailDomain(text string) (string, error) {
	domain := strings.TrimPrefix(strings.TrimSpace(text), "@")
	if _, err := mail.ParseAddress("user@" + domain); err != nil {
		return "", fmt.Errorf("%q is not a domain, such as example.org", text)
	}
	return domain, nil
}

// parseWebhook never repeats its text, since whoever knows a webhook's URL can post to it.
func parseWebhook(text string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" {
		return "", errors.New("write a URL that begins with https:// or http://")
	}
	return u.String(), nil
}
