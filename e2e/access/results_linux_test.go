package access

import (
	"strings"
	"testing"
)

func TestAnotherUsersTaskReportsAndOnlyItsReadersSeeIt(t *testing.T) {
	h := newHostWithUsers(t)
	ada, bo := h.As("ada"), h.As("bo")
	ada.WantOutput("ada 700\n", "run", "--matrix", "key=private", "sh", "-c", `"$ALLOT_BIN" report loss=0.5; stat -c '%U %a' "${ALLOT_REPORT%/*}"`)
	ada.AwaitShown(`"values":{"loss":0.5}`, "results", "1", "--json")
	for _, args := range [][]string{{"results", "1"}, {"results", "1.0"}, {"results", "1", "--series"}} {
		bo.Refuses(1, "belongs to ada", args...)
	}
	if shown := bo.Allot("show", "1.0") + bo.Allot("show", "1.0", "--json"); strings.Contains(shown, "key") || strings.Contains(shown, "loss") {
		t.Errorf("another user is shown:\n%s", shown)
	}

	// The worker is root, and reads no more than the task's user can.
	bo.Start("run", "sh", "-c", `"$ALLOT_BIN" report loss=1; chmod 0 "$ALLOT_REPORT"`).Exits(0).Says("permission denied")
}
