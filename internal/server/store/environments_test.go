package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

func secretOf(id job.ID) string { return fmt.Sprintf("KEY=secret-of-%d;", id) }

func withSecret(id job.ID, padding int) *state.Ready {
	ready := submission(id, "u", "", job.Waiting)
	ready.Jobs[0].Spec.Environ = []string{secretOf(id), "PAD=" + strings.Repeat("x", padding), secretOf(id)}
	return ready
}

func end(t testing.TB, s *Store, ready *state.Ready, state job.State, at time.Time) {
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
	var all []*state.Ready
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

	past, erased, err := s.LoadJob(2)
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
	var all []*state.Ready
	together := new(state.Ready)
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

// BenchmarkShortJob commits a job with a usual environment, and then its success.
func BenchmarkShortJob(b *testing.B) {
	s := newStore(b, newPath(b))
	for id := job.ID(1); b.Loop(); id++ {
		ready := withSecret(id, 3000)
		expect.OK(b, s.Save(ready))
		end(b, s, ready, job.Succeeded, time.Now())
	}
}
