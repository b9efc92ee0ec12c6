package files

import (
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func wantKept(s *harness.Sandbox, of string, want ...string) {
	s.Helper()
	var got []string
	for _, file := range harness.Query[[]struct{ Path string }](s, "fetch", of, "--list") {
		got = append(got, file.Path)
	}
	if !slices.Equal(got, want) {
		s.Errorf("%s has kept %v, want %v", of, got, want)
	}
}

func TestASlipInOutputsLosesNoResult(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("n", "--declare", "cpus=2")
	const train = `echo weights >model.pt; echo done >log`

	submit(s, train, "--outputs", "modle.pt")
	s.Start("wait", "1").Exits(0).Says("it wrote no file for modle.pt in its outputs, so all that it wrote is kept")
	wantFetched(s, "1", "model.pt", "weights\n")

	submit(s, train, "--outputs", "log", "--outputs", "*.pth")
	s.Start("wait", "2").Exits(0).Says("no file for *.pth in")
	wantKept(s, "2", "log", "model.pt")

	// Neither a file that came with the snapshot nor its deletion is a result.
	submit(s, train+"; rm given", "--outputs", "given")
	s.Allot("wait", "3")
	wantFetched(s, "3", "model.pt", "weights\n")

	// A task that fails may not have come to write them.
	submit(s, train+"; exit 1", "--outputs", "log", "--outputs", "final.pt")
	s.Start("wait", "4").Exits(1)
	wantKept(s, "4", "log")

	submit(s, `touch scratch; test $RANK = 1 || echo weights >model.pt`, "--gang", "--tasks", "2", "--outputs", "model.pt")
	s.Allot("wait", "5")
	wantKept(s, "5", "main/0/model.pt")
	if shown := s.Allot("show", "5"); strings.Contains(shown, "no file") {
		t.Errorf("a member that need not write the model is blamed:\n%s", shown)
	}
	submit(s, `touch shard$RANK`, "--gang", "--tasks", "2", "--outputs", "shrad{index}")
	s.Allot("wait", "6")
	wantKept(s, "6", "main/0/shard0", "main/1/shard1")
	awaitMatches(s, "home/workers/n/copies/*", 0)
}

func TestALinkAmongTheOutputsIsKeptWithWhatItLeadsTo(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("n", "--declare", "cpus=1")
	const links = `mkdir e8 e9; echo weights | tee e8/model >e9/model; ln -s e9 best; ln -s best latest; ln -s given config; ln -s loop loop`
	submit(s, links+"; exit 1", "--outputs", "latest", "--outputs", "config", "--outputs", "loop")
	s.Start("wait", "1").Exits(1)
	wantKept(s, "1", "best", "config", "e9/model", "latest", "loop")
	wantFetched(s, "1", "latest/model", "weights\n")
}

func TestWhatASlipInOutputsLeavesOutStaysOnItsNodeUntilThereIsRoom(t *testing.T) {
	s, worker := startWithLittleRoom(t)
	submit(s, `head -c 50000 /dev/urandom >other`)
	submit(s, `head -c 50000 /dev/urandom >model.pt; echo done >log`, "--outputs", "log", "--outputs", "modle.pt")
	s.Start("wait", "2").Exits(0).Says("stay on node n").Says("no file for modle.pt in its outputs")
	s.CrashWorker("n", worker)
	s.StartWorker("n", "--declare", "cpus=1")
	s.Allot("rm", "1")
	s.AwaitShown("kept 2 files", "show", "2")
	wantKept(s, "2", "log", "model.pt")
	awaitMatches(s, "home/workers/n/copies/*", 0)
}
