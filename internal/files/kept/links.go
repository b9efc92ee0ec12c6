package kept

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxLinkChain is how many links in a row Linux follows.
const maxLinkChain = 40

// addTargets lists the changed files that the listed links lead to, although no glob chooses them. A link
// such as latest.pt would else be kept without its model.
func (l *Listing) addTargets(root *os.Root, q Query) error {
	chosen, listed := selectGlobs(q.Globs), map[string]bool{}
	for range maxLinkChain {
		targets := map[string]bool{}
		for _, file := range l.Files[len(listed):] {
			listed[file.Path] = true
			if file.Link == "" {
				continue
			}
			if target := filepath.Join(filepath.Dir(file.Path), file.Link); !chosen.takes(target) {
				targets[target] = true
			}
		}
		if len(targets) == 0 {
			break
		}
		w := walker{root: root, widen: true, visit: func(path string, stat *unix.Stat_t, _ selection) error {
			if listed[path] || q.Baseline[path] == stampOf(stat) || !isWithin(path, targets) {
				return nil
			}
			return l.add(root, path, stat, true)
		}}
		if err := w.walk(".", selectGlobs(nil)); err != nil {
			return err
		}
	}
	return nil
}

// isWithin reports whether a relative path is one of the places, or lies below one.
func isWithin(path string, places map[string]bool) bool {
	for path != "." && !places[path] {
		path = filepath.Dir(path)
	}
	return places[path]
}
