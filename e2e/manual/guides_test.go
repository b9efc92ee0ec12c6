package manual

import (
	"io/fs"
	"os"
	"slices"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// needPeers lists the pages that need PyTorch or Spark, the slowest first.
var needPeers = []string{
	"docs/users/spark.md",
	"docs/users/checkpoints.md",
	"docs/users/distributed.md",
	"docs/getting-started.md",
	"README.md",
}

// TestGuidesRunAsPrinted follows every other guide, so a new one is tested without being named.
// The reader is an ordinary user, since a worker that is root needs an account for each submitter.
func TestGuidesRunAsPrinted(t *testing.T) {
	for _, pattern := range []string{"docs/users/*.md", "docs/operators/*.md"} {
		pages, err := fs.Glob(os.DirFS(harness.InProject(".")), pattern)
		if err != nil || len(pages) == 0 {
			t.Fatalf("found no %s: %v", pattern, err)
		}
		for _, page := range pages {
			if !slices.Contains(needPeers, page) {
				t.Run(page, func(t *testing.T) { follow(t, page, true) })
			}
		}
	}
}
