package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/image/imagetest"
)

// ProgramsLayer returns an image's layer with some of this machine's programs in /bin, and their libraries.
// Tests thus need no image from anywhere else.
func ProgramsLayer(names ...string) []byte {
	var entries []imagetest.Entry
	have := map[string]bool{}
	add := func(target, source string) {
		if !have[target] {
			have[target], entries = true, append(entries, imagetest.File(target, string(expect.Value(os.ReadFile(source)))))
		}
	}
	for _, name := range names {
		path := expect.Value(exec.LookPath(name))
		add("bin/"+filepath.Base(name), path)
		for word := range strings.FieldsSeq(string(expect.Value(exec.Command("ldd", path).Output()))) {
			if filepath.IsAbs(word) {
				add(word, word)
			}
		}
	}
	return imagetest.Tar(entries...)
}
