// Package yamltest helps to test the readers that are built on yamlkeys.
package yamltest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/internal/config/yamlkeys"
)

// InFolder makes the test run in a new folder that holds the given files.
func InFolder(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// ExpectMistakes checks that err has one line for each of want, which begins with it.
func ExpectMistakes(t *testing.T, err error, want ...string) {
	t.Helper()
	got := strings.Split(fmt.Sprint(err), "\n")
	matches := len(got) == len(want)
	for i := 0; matches && i < len(want); i++ {
		matches = strings.HasPrefix(got[i], want[i])
	}
	if !matches {
		t.Errorf("got\n%v\nwant\n%s", err, strings.Join(want, "\n"))
	}
}

// SkipIfItNamesAFile keeps a fuzzed text from opening paths of its own making.
func SkipIfItNamesAFile(t *testing.T, text string) {
	if folded := yamlkeys.Fold(text); strings.Contains(folded, "eachline") || strings.Contains(folded, "queuefile") || strings.Contains(folded, "sparkproperties") {
		t.Skip()
	}
}

var namesTheFile = regexp.MustCompile(`^in(\.yaml|\.csv)(:\d+:|:| has) `)

// ExpectPlace checks that err begins with a place in the file in.yaml or in.csv.
func ExpectPlace(t *testing.T, err error) {
	t.Helper()
	if !namesTheFile.MatchString(err.Error()) {
		t.Errorf("the error does not name its place: %v", err)
	}
}

// ReadBlock reads a text whose one key is an engine's name.
func ReadBlock[T any](text string, read func(yamlkeys.Value) T) (settings T, err error) {
	src := yamlkeys.NewSource("s.yaml", yamlkeys.MaxFileBytes)
	root, err := src.Parse([]byte(text))
	if err != nil {
		return settings, err
	}
	settings = read(root.Entries()[0])
	return settings, src.Err()
}
