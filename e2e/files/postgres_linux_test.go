//go:build integration

package files

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/server/store/pgtest"
)

func TestFilesAreKeptWithPostgreSQL(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "file_budget: 100Ki\nstore: "+pgtest.Start(t).NewDatabase())
	s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "cpus=1")
	submit(s, `rm -f given; echo $ALLOT_ATTEMPT >>log; touch "$(printf 'b\377')"; test $ALLOT_ATTEMPT = 2`)
	s.Start("wait", "1").Exits(1)
	s.Allot("retry", "1")
	s.Start("wait", "1").Exits(0).Says("kept 2 files")
	wantFetched(s, "1", "log", "1\n2\n")

	submit(s, `head -c 90000 /dev/urandom >model`)
	s.Start("wait", "2").Exits(0).Says("stay on node n")
	s.Allot("rm", "1", "2")
	awaitMatches(s, "home/snapshots/files/*/*", 0)
	awaitMatches(s, "home/workers/n/copies/*", 0)
}
