package client

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
)

func newToken() *auth.Token { return auth.NewToken(auth.Pin{Name: auth.OwnName}) }

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"https://a:1":                  "https://a:1",
		" HTTPS://a:1/ , b ,[::1]:2\r": "https://a:1,https://b:7420,https://[::1]:2",
		"unix:///a b,c/allot.sock":     "unix:///a b,c/allot.sock",
		"http://a:1":                   "no plain-text mode",
		"https://a:1,http://b:1":       "no plain-text mode",
		"unix://relative":              "is absolute",
		"https://u:secret@a":           "write https://HOST:PORT",
		"https://a/path":               "write https://HOST:PORT",
		"/run/allot.sock":              "write https://HOST:PORT",
		",":                            "write https://HOST:PORT",
		newToken().Reveal():            "this is a token",
		newToken().Reveal()[:50]:       "this is a token",
	} {
		address, err := ParseAddress(text)
		if err == nil && address.String() != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%q: %s, %v; want %s", text, address, err, want)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("https://a:1,b [::1]")
	f.Add("unix:///a")
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := ParseAddress(text); err == nil {
			if again, err := ParseAddress(address.String()); err != nil || again.String() != address.String() {
				t.Errorf("%s came back as %s, %v", address, again, err)
			}
		}
	})
}

func TestFind(t *testing.T) {
	h := home.Home(t.TempDir())
	t.Setenv(home.Variable, string(h))
	given, saved := newToken(), newToken()
	finds := func(server, token, want string) {
		t.Helper()
		t.Setenv(ServerVariable, server)
		t.Setenv(auth.TokenVariable, token)
		address, err := Find()
		got := fmt.Sprint(address, " ", address.Token)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("with %q and %q: %s, want %s", server, token, got, want)
		}
	}
	socket := "unix://" + h.Socket()
	finds("", "", socket+" <nil>")
	finds("", "something else", socket+" <nil>")
	finds("", given.Reveal(), socket+" "+given.String())
	finds("", given.Reveal()[:50], "cut short")
	finds("https://a:1", "", "needs a token")
	finds("https://a:1", "something else", "no token of allot's")

	path := expect.Value(SaveLogin(Address{Hosts: []string{"s:1", "t:1"}, Token: saved}))
	if mode := expect.Value(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("the login's mode is %s", mode)
	}
	finds("", "", "https://s:1,https://t:1 "+saved.String())
	finds("", given.Reveal(), "https://s:1,https://t:1 "+given.String())
	finds("https://a:1", "", "https://a:1 "+saved.String())
	finds("https://a:1", given.Reveal(), "https://a:1 "+given.String())
	finds(socket, "", socket+" <nil>")

	expect.Value(0, os.WriteFile(path, []byte("{"), 0o600))
	finds("", "", "is damaged")
	if !expect.Value(ForgetLogin()) || expect.Value(ForgetLogin()) {
		t.Error("the login was not forgotten exactly once")
	}
	finds("", "", socket+" <nil>")
}

func TestAPlantedSocketIsToldFromASharedOne(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files to another user")
	}
	for mode, planted := range map[os.FileMode]bool{0o755: false, 0o777 | os.ModeSticky: true} {
		dir := t.TempDir()
		socket := filepath.Join(dir, "theirs", "allot.sock")
		expect.Value(0, os.Mkdir(filepath.Dir(socket), 0o755))
		listener := expect.Value(unixsock.Listen(socket))
		expect.Value(0, errors.Join(os.Chmod(dir, mode), os.Chown(filepath.Dir(socket), 1_234_567, -1)))
		if err := checkOwnership(socket); (err != nil) != planted {
			t.Errorf("in a folder of mode %s: %v", mode, err)
		}
		_ = listener.Close()
	}
}
