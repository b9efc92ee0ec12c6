package textfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for name, c := range map[string]struct{ saved, want string }{
		"empty":            {"", ""},
		"plain":            {"é\r\n", "é\r\n"},
		"UTF-8 with mark":  {"\xef\xbb\xbfé\n", "é\n"},
		"only a mark":      {"\xef\xbb\xbf", ""},
		"UTF-16LE":         {"\xff\xfe\xe9\x00\n\x00", "é\n"},
		"UTF-16BE":         {"\xfe\xff\x00\xe9\x00\n", "é\n"},
		"Latin-1 is whole": {"caf\xe9\n", "caf\xe9\n"},
	} {
		got, err := Decode(strings.NewReader(c.saved), name, int64(len(c.saved)))
		if err != nil || string(got) != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestDecodeRefusesEndlessInput(t *testing.T) {
	_, err := Decode(rand.Reader, "job.yaml", 1<<20)
	if want := "job.yaml is larger than the limit of 1 MiB"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestReadNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	if _, err := Read(dir, 10); err == nil || err.Error() != dir+": is a directory" {
		t.Errorf("reading a folder: %v", err)
	}
	if _, err := Read(filepath.Join(dir, "absent"), 10); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading a missing file: %v", err)
	}
}
