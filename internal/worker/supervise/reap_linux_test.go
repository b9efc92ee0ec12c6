package supervise

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

// It runs in a process of its own, where it cannot take other tests' children.
func TestChildrenThatNobodyWaitsForAreReaped(t *testing.T) {
	const inner = "REAP_ORPHANS"
	if os.Getenv(inner) == "" {
		t.Parallel()
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inner+"=1")
		if printed, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, printed)
		}
		return
	}
	zombie := exec.Command("true")
	expect.OK(t, zombie.Start())
	go reapZombies(t.Context(), 10*time.Millisecond)
	expect.Eventually(t, "the zombie has gone", func() bool {
		_, exists := readProcess(zombie.Process.Pid)
		return !exists
	})
}
