package manual

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// markdownFiles returns the paths of all the project's Markdown files.
func markdownFiles(t *testing.T) (names []string) {
	err := fs.WalkDir(os.DirFS(harness.InProject(".")), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (name == ".git" || name == "dist"):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			names = append(names, name)
		}
		return nil
	})
	if err != nil || len(names) == 0 {
		t.Fatalf("found no Markdown files: %v", err)
	}
	return names
}

// anchorsOf returns the anchors that GitHub gives to a page's headings.
func anchorsOf(t *testing.T, name string) map[string]bool {
	_, prose := readPage(t, name)
	anchors := map[string]bool{}
	for _, h := range heading.FindAllStringSubmatch(prose, -1) {
		base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
		anchor := base
		for n := 1; anchors[anchor]; n++ {
			anchor = fmt.Sprintf("%s-%d", base, n)
		}
		anchors[anchor] = true
	}
	return anchors
}

// A target is where a link leads: a path from the top of the project, and an anchor or none.
type target struct{ file, anchor string }

// linksOf returns a page's links within the project. Those to other sites are left out.
func linksOf(t *testing.T, name string) (targets []target) {
	_, prose := readPage(t, name)
	for _, l := range link.FindAllStringSubmatch(prose, -1) {
		switch file, anchor, _ := strings.Cut(l[1], "#"); {
		case strings.Contains(file, "://"):
		case file == "":
			targets = append(targets, target{name, anchor})
		default:
			targets = append(targets, target{path.Join(path.Dir(name), file), anchor})
		}
	}
	return targets
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, name := range markdownFiles(t) {
		for _, to := range linksOf(t, name) {
			if _, err := fs.Stat(os.DirFS(harness.InProject(".")), to.file); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if to.anchor != "" && !anchorsOf(t, to.file)[to.anchor] {
				t.Errorf("%s: %s has no heading #%s", name, to.file, to.anchor)
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	const index = "docs/README.md"
	listed := map[string]bool{index: true}
	for _, to := range linksOf(t, index) {
		listed[to.file] = true
	}
	for _, name := range markdownFiles(t) {
		if strings.HasPrefix(name, "docs/") && !listed[name] {
			t.Errorf("%s does not list %s", index, name)
		}
	}
}
