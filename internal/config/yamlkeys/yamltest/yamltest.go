// Package yamltest helps to test the readers that are built on yamlkeys.
package yamltest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys"
)

// InFolder makes the test run in a new folder that holds the given files.
func InFolder(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for path, text := range files {
		expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
	}
}

// ExpectMistakes checks that err has one line for each of want, which begins with it.
func ExpectMistakes(t *testing.T, err error, want ...string) {
	t.Helper()
	if !slices.EqualFunc(strings.Split(fmt.Sprint(err), "\n"), want, strings.HasPrefix) {
		t.Errorf("got\n%v\nwant\n%s", err, strings.Join(want, "\n"))
	}
}

var fileKeys = regexp.MustCompile("eachline|eachrow|queuefile|sparkproperties")

// SkipIfItNamesAFile keeps a fuzzed text from opening paths of its own making.
func SkipIfItNamesAFile(t *testing.T, text string) {
	if fileKeys.MatchString(yamlkeys.Fold(text)) {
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
