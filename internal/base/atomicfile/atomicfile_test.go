package atomicfile

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	holds := func(want string, mode fs.FileMode) {
		t.Helper()
		text, readErr := os.ReadFile(path)
		info, statErr := os.Stat(path)
		entries, listErr := os.ReadDir(dir)
		if err := cmp.Or(readErr, statErr, listErr); err != nil {
			t.Fatal(err)
		}
		if string(text) != want || info.Mode() != mode || len(entries) != 1 {
			t.Errorf("got %q with mode %v among %v, want %q with mode %v alone", text, info.Mode(), entries, want, mode)
		}
	}
	program := filepath.Join(t.TempDir(), "program")
	if err := cmp.Or(WritePrivate(program, []byte("code")), CopyProgram(path, program)); err != nil {
		t.Fatal(err)
	}
	holds("code", 0o755)
	if err := CopyProgram(path, dir); err == nil {
		t.Error("a folder was copied")
	}
	holds("code", 0o755)
	if err := WritePrivate(path, []byte("secret")); err != nil {
		t.Fatal(err)
	}
	holds("secret", 0o600)
}
