package store

import "time"

// Token is what is kept of a credential: never the secret itself.
type Token struct {
	ID    string
	Hash  []byte
	Kind  string
	User  string
	Admin bool
	Note  string

	Created time.Time
	Expires time.Time // zero for never
	Revoked time.Time // zero unless it has been revoked
}

var tokens = newTable("tokens",
	[]column[Token]{
		{"id", func(r *Token) any { return &r.ID }},
	},
	[]column[Token]{
		{"hash", func(r *Token) any { return &r.Hash }},
		{"kind", func(r *Token) any { return &r.Kind }},
		{"user_name", func(r *Token) any { return &r.User }},
		{"admin", func(r *Token) any { return &r.Admin }},
		{"note", func(r *Token) any { return &r.Note }},
		{"created", func(r *Token) any { return instant{&r.Created} }},
		{"expires", func(r *Token) any { return instant{&r.Expires} }},
	},
	[]column[Token]{
		{"revoked", func(r *Token) any { return instant{&r.Revoked} }},
	},
)

// CreateToken stores a token, whose id must be new.
func (s *Store) CreateToken(token Token) error {
	var b batch
	tokens.save(&b, []Token{token}, nil)
	return s.write(b)
}

// RevokeToken marks a token as revoked, unless it is already, or returns ErrNotFound.
func (s *Store) RevokeToken(id string, at time.Time) error {
	if _, err := s.Token(id); err != nil {
		return err
	}
	return s.write(batch{{"UPDATE tokens SET revoked = $1 WHERE id = $2 AND revoked IS NULL", []any{instant{&at}, id}}})
}

// Token returns one token.
func (r Reader) Token(id string) (Token, error) { return tokens.get(r.conn, "WHERE id = $1", id) }

// Tokens returns every token, the oldest first.
func (r Reader) Tokens() ([]Token, error) { return tokens.list(r.conn, "ORDER BY created, id") }

// NodeCredential returns the credential to which a node's name is bound.
func (r Reader) NodeCredential(node string) (string, error) {
	return first(values[string](r.conn, "SELECT credential FROM node_credentials WHERE node = $1", node))
}

// BindNode binds a node's name to a credential, unless it is bound already.
func (s *Store) BindNode(node, credential string) error {
	return s.write(batch{{"INSERT INTO node_credentials (node, credential) VALUES ($1, $2) ON CONFLICT (node) DO NOTHING", []any{node, credential}}})
}

// UnbindNode frees a node's name for any credential.
func (s *Store) UnbindNode(node string) error {
	return s.write(batch{{"DELETE FROM node_credentials WHERE node = $1", []any{node}}})
}
