package worker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/kept"
)

func TestACopyThatIsGivenUpHasFilesWhateverItsGlobsMatch(t *testing.T) {
	k := &keeper{copies: &copies{node: new(node)}}
	w := &workplace{Dir: t.TempDir(), Query: kept.Query{Globs: []string{"modle.pt"}, Disposable: true}}
	expect.Equal(t, "an empty copy has files", k.mayHaveFiles(w), false)
	expect.OK(t, os.WriteFile(filepath.Join(w.Dir, "model.pt"), nil, 0o600))
	expect.Equal(t, "a copy with a model has files", k.mayHaveFiles(w), true)
}
