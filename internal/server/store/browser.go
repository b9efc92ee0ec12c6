package store

import "time"

// maxBrowserSessions is how many links and sessions one user keeps. The oldest go first.
const maxBrowserSessions = 100

// BrowserSession is a link to the dashboard or, once that is used, a browser's session.
type BrowserSession struct {
	Hash     string // of its secret, and of the route by which the browser must come
	SignedIn bool

	// These say who asked for the link: a token's holder, or else a Unix user.
	User     string
	Token    string
	UID, GID int

	Created, Expires time.Time
}

var browserSessions = newTable("visits",
	[]column[BrowserSession]{
		{"hash", func(r *BrowserSession) any { return &r.Hash }},
	},
	nil,
	[]column[BrowserSession]{
		{"signed_in", func(r *BrowserSession) any { return &r.SignedIn }},
		{"user_name", func(r *BrowserSession) any { return &r.User }},
		{"token", func(r *BrowserSession) any { return &r.Token }},
		{"uid", func(r *BrowserSession) any { return &r.UID }},
		{"gid", func(r *BrowserSession) any { return &r.GID }},
		{"created", func(r *BrowserSession) any { return instant{&r.Created} }},
		{"expires", func(r *BrowserSession) any { return instant{&r.Expires} }},
	},
)

// BrowserSession returns the link or session with a hash. It may have expired.
func (r Reader) BrowserSession(hash string) (BrowserSession, error) {
	return browserSessions.get(r.conn, "WHERE hash = $1", hash)
}

// BeginBrowserSession stores a link or session. It deletes the one whose hash is replaced, those that
// have expired, and the user's oldest if there are too many.
func (s *Store) BeginBrowserSession(session BrowserSession, replaced string) error {
	b := batch{
		{"DELETE FROM visits WHERE hash = $1 OR expires < $2", []any{replaced, instant{&session.Created}}},
		{"DELETE FROM visits WHERE user_name = $1 AND hash NOT IN (SELECT hash FROM visits WHERE user_name = $1 ORDER BY created DESC LIMIT $2)", []any{session.User, maxBrowserSessions - 1}},
	}
	browserSessions.save(&b, []BrowserSession{session}, nil)
	return s.write(b)
}

// EndBrowserSession deletes a link or session.
func (s *Store) EndBrowserSession(hash string) error {
	return s.write(batch{{"DELETE FROM visits WHERE hash = $1", []any{hash}}})
}
