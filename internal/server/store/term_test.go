package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// The store under test believes that it leads throughout, so only the fence can stop it.
func testAnOldEpochWritesNothing(t *testing.T, location string) {
	ended := submission(1, "u", "", job.Failed)
	ended.Jobs[0].Ended = time.Unix(1, 0)
	reopen(t, location, func(s *Store) {
		expect.OK(t, errors.Join(s.Save(ended), s.CreateToken(Token{ID: "kept", Hash: []byte{1}}), s.BindNode("kept", "c")))
	})
	for name, write := range map[string]func(*Store) error{
		"save":         func(s *Store) error { return s.Save(submission(2, "u", "", job.Waiting)) },
		"empty save":   func(s *Store) error { return s.Save(new(state.Ready)) },
		"create token": func(s *Store) error { return s.CreateToken(Token{ID: "new", Hash: []byte{1}}) },
		"revoke token": func(s *Store) error { return s.RevokeToken("kept", time.Now()) },
		"bind":         func(s *Store) error { return s.BindNode("new", "c") },
		"unbind":       func(s *Store) error { return s.UnbindNode("kept") },
		"expire":       func(s *Store) error { return s.Expire(time.Now()) },
	} {
		reopen(t, location, func(s *Store) {
			expect.OK(t, s.database.use(t.Context(), func(c *conn) error { return c.exec("UPDATE store SET epoch = epoch + 1") }))
			fails(t, name, write(s), ErrStandby)
			<-s.Done()
		})
	}
	s := newStore(t, location)
	same(t, "epoch", 16, s.Epoch())
	same(t, "jobs", 1, len(expect.Value(s.Jobs(JobFilter{IncludeEnded: true, Limit: 9}))))
	same(t, "tokens", []Token{{ID: "kept", Hash: []byte{1}}}, expect.Value(s.Tokens()))
	same(t, "bindings", []string{"kept"}, expect.Value(values[string](s, "SELECT node FROM node_credentials")))
}

func testANewerSchemaIsRefused(t *testing.T, location string) {
	d := newDatabase(t, location)
	s := lead(t, d)
	expect.OK(t, errors.Join(s.writer.exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, TRUE)"), s.Resign()))
	for _, err := range []error{failureToLead(t, d), expect.ErrorOf(Open(t.Context(), location, quiet))} {
		if !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "schema version 999") {
			t.Errorf("got %v", err)
		}
	}
}

func testAnotherStoreIsNotLed(t *testing.T, location string) {
	d := newDatabase(t, location)
	s := lead(t, d)
	expect.OK(t, errors.Join(s.writer.exec("UPDATE store SET id = 'other'"), s.Resign()))
	if err := failureToLead(t, d); !strings.Contains(err.Error(), "another store") {
		t.Errorf("got %v", err)
	}
}

func failureToLead(t *testing.T, d *Database) error {
	t.Helper()
	for ; ; time.Sleep(10 * time.Millisecond) {
		if s, err := d.Lead(t.Context()); err == nil {
			expect.OK(t, s.Resign())
			t.Fatal("it leads")
		} else if !errors.Is(err, ErrStandby) {
			return err
		}
	}
}

func testAccessRecords(t *testing.T, location string) {
	token := Token{"id", []byte{0, 0xff}, "user", "u", true, "note", time.Unix(1, 2), time.Unix(3, 4), time.Time{}}
	secret := func(s *Store, fresh string) string {
		return string(expect.Value(s.database.Secret(t.Context(), "name", func() ([]byte, error) { return []byte(fresh), nil })))
	}
	reopen(t, location, func(s *Store) {
		expect.OK(t, errors.Join(s.CreateToken(token), s.RevokeToken("id", time.Unix(5, 0)), s.RevokeToken("id", time.Unix(6, 0))))
		fails(t, "revoking no token", s.RevokeToken("other", time.Now()), ErrNotFound)
		expect.OK(t, errors.Join(s.BindNode("n", "first"), s.BindNode("n", "second"), s.BindNode("m", "first"), s.UnbindNode("m")))
		same(t, "a new secret", "first", secret(s, "first"))
	})
	s := newStore(t, location)
	token.Revoked = time.Unix(5, 0)
	same(t, "tokens", []Token{token}, expect.Value(s.Tokens()))
	same(t, "binding", "first", expect.Value(s.NodeCredential("n")))
	fails(t, "a freed name", expect.ErrorOf(s.NodeCredential("m")), ErrNotFound)
	same(t, "the secret again", "first", secret(s, "second"))
}
