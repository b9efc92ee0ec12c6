// Package chaos kills and pauses the processes of a real cluster as it works, and has a ledger outside
// allot check that the promises hold.
//
//	chaos     the test, and its flags
//	faults    the seeded plan, and how each fault is dealt
//	workloads the jobs, and the moment in each at which a fault comes
//	cluster   the server and the workers
//	registry  where the images come from
//	ledger    what was submitted and what ran, with the checks that are made as tasks begin
//	audit     the checks that are made at the end
//	planted   broken promises, which each check must notice
//
// Every task is testdata/task.sh, which reports to the ledger and does as it is told.
package chaos

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
