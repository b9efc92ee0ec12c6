package spark

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// The variable makes any command of allot's call through the supervisor, as a Spark driver's member does.
func TestALeaderThatRunsAsAnotherUserReachesTheServer(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.StartWorker("n1", "--declare", "cpus=4")
	h.Write("gang.yaml", `gang: true
roles:
  - {name: driver, command: [sh, -c, 'id -un; ALLOT_ALLOCATION_NODE=0 "$ALLOT_BIN" nodes'], leader: true}
  - {name: executor, command: [sleep, "600"], min_tasks: 0, restart: alone}
`)
	h.With("--user", "nobody").Start("run", "-f", "gang.yaml").Exits(1).Says("nobody\n").Says("leader can only read and resize its job")
}
