package store

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"hash/crc32"
	"time"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// A submitter's environment can hold secrets, so it is kept only while the job may need it. Its row is
// deleted in the commit in which the job succeeds, or EnvironmentLife after any other end. Scrub then
// removes what the database's files still have of it.

// EnvironmentLife is how long a job that failed or was cancelled keeps its environment.
const EnvironmentLife = 7 * 24 * time.Hour

const (
	insertEnvironment = "INSERT INTO environments (job, checksum, environ) VALUES ($1, $2, $3) ON CONFLICT (job) DO NOTHING"
	deleteEnvironment = "DELETE FROM environments WHERE job = $1"
)

// SealEnvironments has environments stored under a key that only this process knows.
// It is for a new database that ends with the process. Call it before Lead.
func (d *Database) SealEnvironments() error {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	block, err := aes.NewCipher(key)
	if err != nil {
		return err
	}
	d.seal, err = cipher.NewGCMWithRandomNonce(block)
	return err
}

// saveEnvironment adds the statements that store, expire or delete a job's environment, as its new
// state requires. With fresh, the store has none for the job yet.
func (s *Store) saveEnvironment(b *batch, record *state.JobRecord, fresh bool) error {
	if record.State == job.Succeeded {
		b.add(deleteEnvironment, record.ID)
		return nil
	}
	if fresh {
		encoded, err := encodeEnvironment(record.Spec.Environ)
		if err != nil {
			return err
		}
		if seal := s.database.seal; seal != nil {
			encoded = seal.Seal(nil, nil, encoded, nil)
		}
		b.add(insertEnvironment, record.ID, crc32.ChecksumIEEE(encoded), encoded)
	}
	if record.State.Ended() {
		b.add("UPDATE environments SET expires = $2 WHERE job = $1", record.ID, instant{new(record.Ended.Add(EnvironmentLife))})
	}
	return nil
}

func encodeEnvironment(environ []string) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend([]byte{}, &allotv1.JobSpec{Environ: environ})
}

// eachEnvironment calls use with the environments that the clauses select.
func (s *Store) eachEnvironment(use func(job.ID, []string), clauses string, args ...any) error {
	var damage error
	fields := func(e *storedSpec) []any { return []any{&e.job, &e.checksum, &e.encoded} }
	err := scanEach(s, fields, func(e storedSpec) {
		var message allotv1.JobSpec
		var err error
		intact := crc32.ChecksumIEEE(e.encoded) == e.checksum
		if seal := s.database.seal; seal != nil {
			e.encoded, err = seal.Open(nil, nil, e.encoded, nil)
		}
		if !intact || err != nil || proto.Unmarshal(e.encoded, &message) != nil {
			damage = damagedSpec(e.job)
			return
		}
		use(e.job, message.Environ)
	}, "SELECT job, checksum, environ FROM environments "+clauses, args...)
	return errors.Join(err, damage)
}

// RenewEnvironment has the next Save store the environment in a job's Spec, in place of
// one that was erased. It is for the goroutine that calls Save.
func (s *Store) RenewEnvironment(id job.ID) { s.renewed[id] = true }

// ExpiredEnvironments returns a few of the jobs whose environments are due to be erased.
func (r Reader) ExpiredEnvironments(now time.Time) ([]job.ID, error) {
	const query = "SELECT job FROM environments WHERE expires < $1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = job AND " + isLive + ") LIMIT $2"
	return values[job.ID](r.conn, query, instant{&now}, jobsPerStep)
}

// ExpireEnvironments erases those that ExpiredEnvironments returns. No retry may be
// under way, so it is for the goroutine that calls Save.
func (s *Store) ExpireEnvironments(now time.Time) error {
	ids, err := s.ExpiredEnvironments(now)
	if err != nil || len(ids) == 0 {
		return err
	}
	var b batch
	for _, id := range ids {
		b.add(deleteEnvironment, id)
	}
	return s.write(b)
}

// Erasures counts the commits of this term that have erased an environment.
func (s *Store) Erasures() int64 { return s.erasures.Load() }

// Scrub removes erased environments from the database's files, as far as that kind of
// database allows. It reports false if a reader kept it from doing so for now.
func (s *Store) Scrub(ctx context.Context) (bool, error) { return s.leadership.scrub(ctx, s) }
