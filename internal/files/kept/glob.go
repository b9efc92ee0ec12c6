package kept

import (
	"path"
	"slices"
	"strings"
)

// selection says which paths below a folder are kept. It holds what remains of each glob, split at its
// slashes, once the folder's own path has been matched. A glob of which nothing remains has matched that
// folder or one above it, and takes everything within.
type selection [][]string

// selectGlobs returns the selection of the top folder. Without globs it takes everything.
func selectGlobs(globs []string) (s selection) {
	if len(globs) == 0 {
		return selection{nil}
	}
	for _, glob := range globs {
		names := strings.Split(path.Clean(glob), "/")
		s = s.with(slices.DeleteFunc(names, func(name string) bool { return name == "." }))
	}
	return s
}

// with adds the rest of a glob and, since ** may stand for no folder at all, what follows a leading **.
func (s selection) with(rest []string) selection {
	if slices.ContainsFunc(s, func(other []string) bool { return slices.Equal(other, rest) }) {
		return s
	}
	s = append(s, rest)
	if len(rest) > 0 && rest[0] == "**" {
		return s.with(rest[1:])
	}
	return s
}

// enter returns the selection for a name in the folder. It is empty if nothing at or below that name is kept.
func (s selection) enter(name string) (within selection) {
	for _, rest := range s {
		if len(rest) == 0 || rest[0] == "**" {
			within = within.with(rest)
		} else if matches, _ := path.Match(rest[0], name); matches || rest[0] == name { // a parameter's value may hold brackets
			within = within.with(rest[1:])
		}
	}
	return within
}

// matched reports whether the path that led to s is kept.
func (s selection) matched() bool {
	return slices.ContainsFunc(s, func(rest []string) bool { return len(rest) == 0 })
}

func (s selection) takes(file string) bool {
	for name := range strings.SplitSeq(file, "/") {
		s = s.enter(name)
	}
	return s.matched()
}
