package config

import (
	"net/mail"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
)

const notifyFile = `
notify:
  mail: {server: "mail.example.org:465", from: "allot <allot@example.org>", domain: example.org, user: allot, password_file: password}
  webhook: https://example.org/all
  users:
    u1: {mail: first@example.com, webhook: https://example.org/first}
`

func TestNotify(t *testing.T) {
	yamltest.InFolder(t, map[string]string{"server.yaml": notifyFile, "password": "\ufeffa secret\r\n"})
	n := expect.Value(LoadServer("server.yaml")).Notify
	from := mail.Address{Name: "allot", Address: "allot@example.org"}
	expect.Equal(t, "mail", n.Mail, Mail{MailServer{"mail.example.org:465", true}, from, "example.org", "allot", "a secret"})
	expect.Equal(t, "a user's own", n.Of("u1"), Destinations{"first@example.com", "https://example.org/first"})
	expect.Equal(t, "another's", n.Of("u2"), Destinations{"u2@example.org", "https://example.org/all"})
	expect.Equal(t, "for a name that would make another address", n.Of("<u@example.com> (").Mail, "")
}

func TestMistakesInNotify(t *testing.T) {
	for text, want := range map[string]string{
		"{webhook: example.org/secret}":                         "write a URL",
		"{mail: {server: 'smtp://u:secret@host', from: a@b.c}}": "keys of their own",
		"{mail: {server: host}}":                                "both server and from",
		"{mail: {server: host, from: a@b.c, user: u}}":          "both user and password_file",
		"{mail: {server: host, from: nobody}}":                  "not one mail address",
		"{users: {u: {mail: a@b.c}}}":                           "nothing can send mail",
	} {
		_, err := parseServer("s.yaml", []byte("notify: "+text))
		expect.Error(t, err, "s.yaml:1", want)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("the message gives a secret away: %v", err)
		}
	}
}
