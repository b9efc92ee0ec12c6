package jobs

import (
	"bytes"
	"os"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// Once a program can call a method by a name that it learns as it runs, the linker keeps every exported
// method of every type. Templates are the usual cause. `go build -ldflags=-dumpdep` marks any with <ReflectMethod>.
func TestTheLinkerDropsUnusedMethods(t *testing.T) {
	s := harness.New(t)
	binary, err := os.ReadFile(s.Binary)
	s.Check(err)
	has := func(method string) bool { return bytes.Contains(binary, []byte("cobra.(*Command)."+method+"\x00")) }
	if used, unused := has("ExecuteC"), has("DebugFlags"); !used || unused {
		t.Errorf("the binary has a method that is used: %t, and one that is not: %t", used, unused)
	}
}
