package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

func testBrowserSessions(t *testing.T, location string) {
	s := newStore(t, location)
	begin := func(hash, user string, at int64, replaced string) BrowserSession {
		begun := BrowserSession{Hash: hash, SignedIn: true, User: user, UID: 7, GID: 8, Created: time.Unix(at, 0), Expires: time.Unix(at+1000, 0)}
		expect.OK(t, s.BeginBrowserSession(begun, replaced))
		return begun
	}
	begin("expired", "v", 1, "")
	begin("link", "v", 1000, "")
	begin("ended", "v", 1000, "")
	session := begin("session", "v", 1001, "link")
	expect.OK(t, s.EndBrowserSession("ended"))
	for i := range int64(maxBrowserSessions + 1) {
		begin(fmt.Sprint(i), "u", 1002+i, "")
	}
	same(t, "another user's", session, expect.Value(s.BrowserSession("session")))
	same(t, "the oldest that stays", "u", expect.Value(s.BrowserSession("1")).User)
	for _, hash := range []string{"expired", "link", "ended", "0"} {
		if _, err := s.BrowserSession(hash); !errors.Is(err, ErrNotFound) {
			t.Errorf("session %q: %v", hash, err)
		}
	}
}
