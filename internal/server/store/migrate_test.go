package store

import (
	"database/sql"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pressly/goose/v3"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

// A gap would let a later release add a migration that existing stores never get.
func TestMigrationsAreNumberedWithoutGapsAndAlikeForBothDatabases(t *testing.T) {
	names := func(folder string) (names []string) {
		for _, entry := range expect.Value(fs.ReadDir(migrations, "migrations/"+folder)) {
			names = append(names, entry.Name())
		}
		return names
	}
	same(t, "PostgreSQL's files", names("sqlite"), names("postgres"))
	var versions []int64
	for _, name := range names("sqlite") {
		versions = append(versions, expect.Value(goose.NumericComponent(name)))
	}
	for _, migration := range goMigrations() {
		versions = append(versions, migration.Version)
	}
	slices.Sort(versions)
	for i, version := range versions {
		if version != int64(i+1) {
			t.Fatalf("the migrations are %v", versions)
		}
	}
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
			Name: old.name, Environ: []string{secretOf(job.ID(id))}, Stages: []*allotv1.StageSpec{{Command: []string{old.program}, Partition: old.name}},
		}))
		expect.Value(db.ExecContext(t.Context(), "INSERT INTO specs VALUES ($1, $2, $3)", id, int64(crc32.ChecksumIEEE(spec)), spec))
		expect.Value(db.ExecContext(t.Context(), "INSERT INTO jobs VALUES ($1, $2, 'u', '[]', '', 1, 'q', 0, NULL, FALSE, '[]', $3, '', '', 0, NULL, $4)",
			id, old.name, string(old.state), instant{&old.ended}))
		expect.Value(db.ExecContext(t.Context(), "INSERT INTO stages VALUES ($1, 0, 'main', $2, '', '', 0, 0, 0, 0, 0, 0, 0, NULL, 0, FALSE, 0)", id, string(old.state)))
	}
	expect.Value(db.ExecContext(t.Context(), "DELETE FROM jobs WHERE id = 5; DELETE FROM stages WHERE job = 5; DELETE FROM specs WHERE job = 5"))
	expect.Value(db.ExecContext(t.Context(), `INSERT INTO nodes (name, seq, host, partition_name, labels, cpus, memory_mib, devices, ledger, lease, down, users, drained, note)
		VALUES ('n', 1, 'h', '', '{}', 1, 1, '[]', 'ledger', 1, FALSE, '[]', FALSE, '')`))
	expect.OK(t, db.Close())

	s := newStore(t, location)
	node := expect.Value(s.Load()).Nodes[0]
	same(t, "the node's incarnation", "ledger", node.Incarnation)
	same(t, "its worker is outdated", true, node.Outdated)
	same(t, "kept", []job.ID{1, 2}, keptEnvironments(s))
	same(t, "that of the waiting job", []string{secretOf(1)}, expect.Value(s.Load()).Jobs[0].Spec.Environ)
	same(t, "due in a week", []job.ID{2}, expect.Value(s.ExpiredEnvironments(now.Add(EnvironmentLife))))
	for i, name := range []string{"train.py", "job", "given", "python"} {
		id := job.ID(i + 1)
		spec := expect.Value(s.Spec(id))
		same(t, "names", []string{name, name}, []string{expect.Value(s.Job(id)).Name, spec.Name})
		same(t, "the spec's environment", nil, spec.Environ)
	}
	for _, filter := range []JobFilter{{Search: "GIV U"}, {Partition: &PartitionFilter{Name: "given"}}} {
		filter.IncludeEnded, filter.Limit = true, 9
		same(t, "found", []Job{*expect.Value(s.Job(3))}, expect.Value(s.Jobs(filter)))
	}
	for id := job.ID(3); id <= 5; id++ {
		same(t, fmt.Sprint("a file has that of job ", id), false, holdsSecret(imageAt(location), id))
	}
}
