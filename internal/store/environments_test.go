package store

import (
	"bytes"
	"database/sql"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pressly/goose/v3"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/expect"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
)

func secretOf(id job.ID) string { return fmt.Sprintf("KEY=secret-of-%d;", id) }

func withSecret(id job.ID, padding int) *sched.Ready {
	ready := submission(id, "u", "", job.Waiting)
	ready.Jobs[0].Spec.Environ = []string{secretOf(id), "PAD=" + strings.Repeat("x", padding), secretOf(id)}
	return ready
}

func end(t testing.TB, s *Store, ready *sched.Ready, state job.State, at time.Time) {
	ready.Jobs[0].State, ready.Jobs[0].Ended = state, at
	expect.OK(t, s.Save(ready))
}

func keptEnvironments(s *Store) []job.ID {
	return expect.Value(values[job.ID](s, "SELECT job FROM environments ORDER BY job"))
}

func holdsSecret(files image, id job.ID) bool {
	return bytes.Contains(files[""], []byte(secretOf(id))) || bytes.Contains(files[walSuffix], []byte(secretOf(id)))
}

func testEnvironments(t *testing.T, location string) {
	s, now := newStore(t, location), time.Now()
	var all []*sched.Ready
	for i, state := range []job.State{job.Succeeded, job.Failed, job.Cancelled, job.Failed} {
		all = append(all, withSecret(job.ID(i+1), 10))
		expect.OK(t, s.Save(all[i]))
		end(t, s, all[i], state, now)
	}
	end(t, s, all[3], job.Waiting, time.Time{}) // a retry
	expect.OK(t, s.ExpireEnvironments(now.Add(EnvironmentLife-time.Second)))
	same(t, "within the week", []job.ID{2, 3, 4}, keptEnvironments(s))
	expect.OK(t, s.ExpireEnvironments(now.Add(EnvironmentLife+time.Second)))
	same(t, "after it", []job.ID{4}, keptEnvironments(s))
	same(t, "scrubbed", true, expect.Value(s.Scrub(t.Context())))

	past, erased, err := s.JobSnapshot(2)
	expect.OK(t, err)
	same(t, "erased", true, erased && past.Spec.Environ == nil)
	all[1].Jobs[0].Spec.Environ = []string{"NEW=1"}
	s.RenewEnvironment(2)
	end(t, s, all[1], job.Waiting, time.Time{})
	same(t, "renewed", []string{"NEW=1"}, expect.Value(s.Load()).Jobs[0].Spec.Environ)
}

func TestNoFileKeepsAnErasedEnvironment(t *testing.T) {
	const jobs = 300
	path, backup, random := newPath(t), newPath(t), rand.New(rand.NewPCG(1, 2))
	s := newStore(t, path)
	var all []*sched.Ready
	together := new(sched.Ready)
	for id := range job.ID(jobs) {
		ready := withSecret(id+1, random.IntN(1<<random.IntN(14)))
		all, together.Jobs = append(all, ready), append(together.Jobs, ready.Jobs...)
	}
	expect.OK(t, s.Save(together))
	// In this order SQLite moves the rows that remain between pages.
	random.Shuffle(jobs, func(i, j int) { all[i], all[j] = all[j], all[i] })
	for _, ready := range all[jobs/10:] {
		end(t, s, ready, job.Succeeded, time.Now())
	}
	expect.OK(t, Backup(t.Context(), path, backup))
	same(t, "scrubbed", true, expect.Value(s.Scrub(t.Context())))
	files, copied := imageAt(path), imageAt(backup)
	for i, ready := range all {
		id, kept := ready.Jobs[0].ID, i < jobs/10
		same(t, fmt.Sprint("whether the files and the backup have that of job ", id), []bool{kept, kept}, []bool{holdsSecret(files, id), holdsSecret(copied, id)})
	}
}

func TestASealedEnvironmentIsInNoFile(t *testing.T) {
	path := newPath(t)
	d := newDatabase(t, path)
	expect.OK(t, d.SealEnvironments())
	s, ready := lead(t, d), withSecret(1, 10)
	expect.OK(t, s.Save(ready))
	same(t, "in a file", false, holdsSecret(imageAt(path), 1))
	expect.OK(t, s.Resign())
	s = lead(t, d)
	same(t, "in the next term", ready.Jobs[0].Spec.Environ, expect.Value(s.Load()).Jobs[0].Spec.Environ)
	expect.OK(t, s.Resign())
}

// openSchema5 returns a new database as release 349ba0a made it.
func openSchema5(t *testing.T, location string) *sql.DB {
	var db *sql.DB
	dialect, folder := goose.DialectSQLite3, "sqlite"
	if strings.HasPrefix(location, "postgres") {
		db, dialect, folder = expect.Value(newPostgres(location)).db, goose.DialectPostgres, "postgres"
	} else {
		expect.OK(t, os.WriteFile(location, nil, 0o600))
		db = expect.Value(openWith(location, map[string][]string{}))
	}
	expect.Value(expect.Value(readSchema(t.Context(), db, dialect, folder, "it")).provider.UpTo(t.Context(), 5))
	expect.Value(db.ExecContext(t.Context(), "INSERT INTO store (id) SELECT 'id' WHERE NOT EXISTS (SELECT 1 FROM store)"))
	return db
}

func testMigrationOfSchema5(t *testing.T, location string) {
	db, now := openSchema5(t, location), time.Now()
	for i, old := range []struct {
		name, program string
		state         job.State
		ended         time.Time
	}{
		{"train.py", "./train.py", job.Waiting, time.Time{}},
		{"TOKEN=x", "TOKEN=x", job.Failed, now.Add(-time.Hour)},
		{"given", "TOKEN=x", job.Failed, now.Add(-EnvironmentLife - time.Hour)},
		{"python", "python", job.Succeeded, now},
		{"removed", "python", job.Succeeded, now},
	} {
		id := int64(i + 1)
		spec := expect.Value(proto.Marshal(&allotv1.JobSpec{
			Name: old.name, Environ: []string{secretOf(job.ID(id))}, Stages: []*allotv1.StageSpec{{Command: []string{old.program}}},
		}))
		expect.Value(db.ExecContext(t.Context(), "INSERT INTO specs VALUES ($1, $2, $3)", id, int64(crc32.ChecksumIEEE(spec)), spec))
		expect.Value(db.ExecContext(t.Context(), "INSERT INTO jobs VALUES ($1, $2, 'u', '[]', '', 1, 'q', 0, NULL, FALSE, '[]', $3, '', '', 0, NULL, $4)",
			id, old.name, string(old.state), instant{&old.ended}))
	}
	expect.Value(db.ExecContext(t.Context(), "DELETE FROM jobs WHERE id = 5; DELETE FROM specs WHERE job = 5"))
	expect.OK(t, db.Close())

	s := newStore(t, location)
	same(t, "kept", []job.ID{1, 2}, keptEnvironments(s))
	same(t, "that of the waiting job", []string{secretOf(1)}, expect.Value(s.Load()).Jobs[0].Spec.Environ)
	same(t, "due in a week", []job.ID{2}, expect.Value(s.ExpiredEnvironments(now.Add(EnvironmentLife))))
	for i, name := range []string{"train.py", "job", "given", "python"} {
		id := job.ID(i + 1)
		spec := expect.Value(s.Spec(id))
		same(t, "names", []string{name, name}, []string{expect.Value(s.Job(id)).Name, spec.Name})
		same(t, "the spec's environment", nil, spec.Environ)
	}
	for id := job.ID(3); id <= 5; id++ {
		same(t, fmt.Sprint("a file has that of job ", id), false, holdsSecret(imageAt(location), id))
	}
}

// BenchmarkShortJob commits a job with a usual environment, and then its success.
func BenchmarkShortJob(b *testing.B) {
	s := newStore(b, newPath(b))
	for id := job.ID(1); b.Loop(); id++ {
		ready := withSecret(id, 3000)
		expect.OK(b, s.Save(ready))
		end(b, s, ready, job.Succeeded, time.Now())
	}
}
