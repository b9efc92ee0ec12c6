package store

import (
	"context"
	"database/sql"
	"errors"
	"hash/crc32"
	"path/filepath"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

// goMigrations are the migrations that SQL cannot express. Like the others they must never change, so
// they have their own statements rather than this package's tables.
func goMigrations() []*goose.Migration {
	return []*goose.Migration{
		goose.NewGoMigration(7, &goose.GoFunc{RunTx: splitEnvironments}, nil),
		goose.NewGoMigration(20, &goose.GoFunc{RunTx: addSearchColumns}, nil),
	}
}

// splitEnvironments takes the environment out of each spec, and keeps it only for a job
// that may still need it. It also renames jobs that a mistyped command has named.
func splitEnvironments(ctx context.Context, tx *sql.Tx) error {
	const next = `SELECT job, checksum, spec, COALESCE(state, 'succeeded'), ended
		FROM specs LEFT JOIN jobs ON id = job WHERE job > $1 ORDER BY job LIMIT 1`
	read, err := tx.PrepareContext(ctx, next)
	if err != nil {
		return err
	}
	defer read.Close()
	for id := job.ID(0); ; {
		var (
			checksum uint32
			encoded  []byte
			state    job.State
			ended    time.Time
			spec     allotv1.JobSpec
		)
		err := read.QueryRowContext(ctx, id).Scan(&id, &checksum, &encoded, &state, instant{&ended})
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		if crc32.ChecksumIEEE(encoded) != checksum || proto.Unmarshal(encoded, &spec) != nil {
			continue // whoever reads it is told of the damage
		}
		b, err := splitEnvironment(id, &spec, state, ended)
		if err != nil {
			return err
		}
		for _, statement := range b {
			if _, err := tx.ExecContext(ctx, statement.sql, statement.args...); err != nil {
				return err
			}
		}
	}
}

func splitEnvironment(id job.ID, spec *allotv1.JobSpec, state job.State, ended time.Time) (b batch, _ error) {
	var expires time.Time
	if state.Ended() {
		expires = ended.Add(EnvironmentLife)
	}
	if !state.Ended() || state != job.Succeeded && time.Now().Before(expires) {
		environ, err := encodeEnvironment(spec.Environ)
		if err != nil {
			return nil, err
		}
		b.add("INSERT INTO environments (job, expires, checksum, environ) VALUES ($1, $2, $3, $4)",
			int64(id), instant{&expires}, int64(crc32.ChecksumIEEE(environ)), environ)
	}
	if namedByMistake(spec) {
		spec.Name = "job"
		b.add("UPDATE jobs SET name = $2 WHERE id = $1", int64(id), spec.Name)
	}
	spec.Environ = nil
	encoded, err := proto.Marshal(spec)
	b.add("UPDATE specs SET checksum = $2, spec = $3 WHERE job = $1", int64(id), int64(crc32.ChecksumIEEE(encoded)), encoded)
	return b, err
}

// namedByMistake reports whether a job has a default name that may give away private text. Under schema
// 5 the default was the end of the command's first word, even if that word was an assignment, a whole
// command line or a URL.
func namedByMistake(spec *allotv1.JobSpec) bool {
	if len(spec.Stages) == 0 || len(spec.Stages[0].Command) == 0 {
		return false
	}
	word := spec.Stages[0].Command[0]
	name := filepath.Base(word)
	return spec.Name == strings.ToValidUTF8(name[:min(len(name), job.MaxNameBytes)], "") && strings.ContainsAny(word, "=: \t\n")
}

// addSearchColumns gives each job its folded name and owner, and each stage the partition that its spec names.
func addSearchColumns(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, `ALTER TABLE jobs ADD COLUMN search_text TEXT NOT NULL DEFAULT '';
		ALTER TABLE stages ADD COLUMN partition_name TEXT NOT NULL DEFAULT ''`)
	if err != nil {
		return err
	}
	read, err := tx.PrepareContext(ctx, "SELECT id, name, owner, spec FROM jobs LEFT JOIN specs ON job = id WHERE id > $1 ORDER BY id LIMIT 1")
	if err != nil {
		return err
	}
	defer read.Close()
	for id := int64(0); ; {
		var (
			name, owner string
			encoded     []byte
			spec        allotv1.JobSpec
			b           batch
		)
		err := read.QueryRowContext(ctx, id).Scan(&id, &name, &owner, &encoded)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		b.add("UPDATE jobs SET search_text = $2 WHERE id = $1", id, searchText(name, owner))
		_ = proto.Unmarshal(encoded, &spec) // whoever reads it is told of any damage
		for position, stage := range spec.Stages {
			if stage.Partition != "" {
				b.add("UPDATE stages SET partition_name = $3 WHERE job = $1 AND stage = $2", id, position, escape(stage.Partition))
			}
		}
		for _, statement := range b {
			if _, err := tx.ExecContext(ctx, statement.sql, statement.args...); err != nil {
				return err
			}
		}
	}
}
