package store

import "time"

// maxVisits is how many links and sessions one user keeps. The oldest go first.
const maxVisits = 100

// Visit is a link to the dashboard or, once that is used, a browser's session.
type Visit struct {
	Hash     string // of its secret, and of the way by which it must come
	SignedIn bool

	// Whoever asked for the link: a token's holder, or else a Unix user.
	User     string
	Token    string
	UID, GID int

	Created, Expires time.Time
}

var visits = newTable("visits",
	[]column[Visit]{
		{"hash", func(r *Visit) any { return &r.Hash }},
	},
	nil,
	[]column[Visit]{
		{"signed_in", func(r *Visit) any { return &r.SignedIn }},
		{"user_name", func(r *Visit) any { return &r.User }},
		{"token", func(r *Visit) any { return &r.Token }},
		{"uid", func(r *Visit) any { return &r.UID }},
		{"gid", func(r *Visit) any { return &r.GID }},
		{"created", func(r *Visit) any { return instant{&r.Created} }},
		{"expires", func(r *Visit) any { return instant{&r.Expires} }},
	},
)

// Visit returns a visit, which may have expired.
func (r Reader) Visit(hash string) (Visit, error) { return visits.get(r.conn, "WHERE hash = $1", hash) }

// BeginVisit stores a visit in place of the one whose hash is replaced, if there is one.
func (s *Store) BeginVisit(visit Visit, replaced string) error {
	b := batch{
		{"DELETE FROM visits WHERE hash = $1 OR expires < $2", []any{replaced, instant{&visit.Created}}},
		{"DELETE FROM visits WHERE user_name = $1 AND hash NOT IN (SELECT hash FROM visits WHERE user_name = $1 ORDER BY created DESC LIMIT $2)", []any{visit.User, maxVisits - 1}},
	}
	visits.save(&b, []Visit{visit}, nil)
	return s.write(b)
}

// EndVisit forgets a visit.
func (s *Store) EndVisit(hash string) error {
	return s.write(batch{{"DELETE FROM visits WHERE hash = $1", []any{hash}}})
}
