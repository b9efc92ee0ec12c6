//go:build integration

package store

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/store/pgtest"
)

func TestOnPostgreSQL(t *testing.T) {
	pg := pgtest.Start(t)
	runSuite(t, func(*testing.T) string { return pg.NewDatabase() })

	t.Run("servers that start together make one store, and one leads", func(t *testing.T) {
		location := pg.NewDatabase()
		databases, errs := make([]*Database, 3), make([]error, 3)
		var starts sync.WaitGroup
		for i := range databases {
			starts.Go(func() { databases[i], errs[i] = Open(t.Context(), location, quiet) })
		}
		starts.Wait()
		expect.OK(t, errors.Join(errs...))
		s := lead(t, databases[0])
		for _, d := range databases[1:] {
			same(t, "id", s.ID(), d.ID())
			fails(t, "a second leader", expect.ErrorOf(d.Lead(t.Context())), ErrStandby)
			expect.OK(t, d.Close())
		}
		expect.OK(t, errors.Join(s.Resign(), databases[0].Close()))
	})

	t.Run("a leader that is cut off within a write is succeeded", func(t *testing.T) {
		location := pg.NewDatabase()
		link := newLink(t, pg.Dir)
		old := newStore(t, strings.Replace(location, url.QueryEscape(pg.Dir), url.QueryEscape(link.dir), 1))
		expect.OK(t, old.Save(submission(1, "u", "", job.Waiting)))

		large := submission(2, "u", "", job.Waiting)
		large.Jobs[0].Spec.Environ = []string{strings.Repeat("x", 1<<20)}
		link.allowance.Store(1 << 19) // past the fence, which locks its row, and short of the commit
		fails(t, "the write", old.Save(large), ErrUnavailable)

		successor := newStore(t, location)
		same(t, "epoch", old.Epoch()+1, successor.Epoch())
		same(t, "last job", 1, expect.Value(successor.Load()).LastJob)
		expect.OK(t, successor.Save(submission(2, "v", "", job.Waiting)))
	})

	t.Run("a damaged database is not replaced", func(t *testing.T) {
		for _, damage := range []string{"DROP TABLE store", "DELETE FROM store"} {
			location := pg.NewDatabase()
			newDatabase(t, location)
			pg.Exec(location, damage)
			fails(t, damage, expect.ErrorOf(Open(t.Context(), location, quiet)), ErrDamaged)
		}
	})

	t.Run("no error shows the password", func(t *testing.T) {
		for _, location := range []string{
			strings.Replace(pg.NewDatabase(), "allot@", "stranger:hunter2@", 1),
			"postgres://allot:hunter2%@/db?host=" + pg.Dir,
		} {
			if _, err := Open(t.Context(), location, quiet); err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v", err)
			}
		}
	})

	for name, keep := range map[string]func(location string) (goBack func()){
		"a promoted replica": func(string) func() { return pg.Replicate() },
		"a restored dump":    pg.Dump,
	} {
		t.Run(name+" gives no id out again, even to a server that saw none of them", func(t *testing.T) {
			location := pg.NewDatabase()
			reopen(t, location, func(s *Store) { expect.OK(t, s.Save(readyOf(filled(1)))) })
			goBack := keep(location)
			var lost job.AttemptID
			reopen(t, location, func(s *Store) {
				stored := expect.Value(s.Load())
				same(t, "the last job after a mere restart", 7, stored.LastJob)
				lost = stored.LastAttempt + 1
				expect.OK(t, s.Save(submission(8, "u", "", job.Waiting)))
			})
			goBack()
			for range 2 {
				reopen(t, location, func(s *Store) {
					stored := expect.Value(s.Load())
					same(t, "the last job", 2*jobGap, stored.LastJob)
					same(t, "the incarnation", "", stored.Nodes[0].Incarnation)
					same(t, "attempts go on beyond the lost one", true, stored.LastAttempt >= lost)
					fails(t, "the lost job", expect.ErrorOf(s.Job(8)), ErrRemoved)
				})
			}
		})
	}

	t.Run("a term ends with PostgreSQL, and the next has all that was stored", func(t *testing.T) {
		d := newDatabase(t, pg.NewDatabase())
		s := lead(t, d)
		expect.OK(t, s.Save(submission(1, "u", "", job.Waiting)))
		pg.Crash()
		fails(t, "a view", s.View(t.Context(), func(r Reader) error { return expect.ErrorOf(r.Job(1)) }), ErrUnavailable)
		<-s.Done()
		expect.OK(t, s.Resign())
		fails(t, "a new term", expect.ErrorOf(d.Lead(t.Context())), ErrUnavailable)
		pg.Restart()
		s = lead(t, d)
		same(t, "jobs", 1, len(expect.Value(s.Load()).Jobs))
		expect.OK(t, s.Resign())
	})
}

// link relays connections to PostgreSQL until it has passed on so many bytes. From
// then on it passes nothing, not even a hang-up, as if a cable had been pulled.
type link struct {
	dir       string
	allowance atomic.Int64
}

func newLink(t *testing.T, to string) *link {
	l := &link{dir: filepath.Join(to, "link")}
	l.allowance.Store(1 << 40)
	expect.OK(t, os.Mkdir(l.dir, 0o700))
	listener := expect.Value(net.Listen("unix", filepath.Join(l.dir, pgtest.SocketName)))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server := expect.Value(net.Dial("unix", filepath.Join(to, pgtest.SocketName)))
			go l.relay(t.Context(), client, server)
			go l.relay(t.Context(), server, client)
		}
	}()
	return l
}

func (l *link) relay(ctx context.Context, from, to net.Conn) {
	defer to.Close()
	for buf := make([]byte, 4096); ; {
		n, err := from.Read(buf)
		if l.allowance.Add(-int64(n)) < 0 {
			<-ctx.Done()
			return
		}
		if _, writeErr := to.Write(buf[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func BenchmarkSaveOnPostgreSQL(b *testing.B) { benchmarkSave(b, pgtest.Start(b).NewDatabase) }
