package workdir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// git runs git to learn what is ignored in a folder, since only git itself knows its index and all of
// its settings.
type git struct {
	dir     string
	scratch string // an empty repository to use if dir is not in one; otherwise ""
}

var errNoRepository = errors.New("not a git repository")

// openGit returns the git for dir, which the caller must close. If dir's repository ignores dir as a
// whole, dir is treated as being in no repository.
func openGit(ctx context.Context, dir string) (git, error) {
	g := git{dir: dir}
	prefix, err := g.run(ctx, nil, "rev-parse", "--show-prefix")
	if err == nil && prefix != "\n" {
		var ignored []string
		ignored, err = g.ignored(ctx, []string{"."})
		if len(ignored) > 0 {
			err = errNoRepository
		}
	}
	if !errors.Is(err, errNoRepository) {
		return g, err
	}
	g.scratch, err = os.MkdirTemp("", "allot-git-")
	if err == nil {
		_, err = g.run(ctx, nil, "init", "--quiet", "--template=")
	}
	return g, err
}

func (g git) close() { _ = os.RemoveAll(g.scratch) }

// files lists the tracked paths, whether or not they exist, and the untracked ones that are not
// ignored. A submodule or a nested repository is listed as one path.
func (g git) files(ctx context.Context) ([]string, error) {
	out, err := g.run(ctx, nil, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	return splitPaths(out), err
}

// ignored returns those of paths that git ignores.
func (g git) ignored(ctx context.Context, paths []string) ([]string, error) {
	var question []byte
	for _, path := range paths {
		question = fmt.Appendf(question, "./%s\x00", path) // git would read a leading colon as pathspec magic
	}
	out, err := g.run(ctx, question, "check-ignore", "-z", "--stdin")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil, nil
	}
	return splitPaths(out), err
}

func splitPaths(out string) (paths []string) {
	for path := range strings.FieldsFuncSeq(out, func(r rune) bool { return r == 0 }) {
		paths = append(paths, filepath.Clean(path))
	}
	return paths
}

func (g git) run(ctx context.Context, stdin []byte, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stdin, cmd.Stderr = g.dir, bytes.NewReader(stdin), &stderr
	cmd.Env = append(slices.DeleteFunc(cmd.Environ(), namesRepository), "LC_ALL=C")
	if g.scratch != "" {
		cmd.Env = append(cmd.Env, "GIT_DIR="+g.scratch, "GIT_WORK_TREE="+g.dir)
	}
	out, err := cmd.Output()
	switch {
	case err == nil:
		return string(out), nil
	case strings.Contains(stderr.String(), errNoRepository.Error()):
		return "", errNoRepository
	}
	return "", fmt.Errorf("asking git what it ignores in %s: %w\n%s", g.dir, err, &stderr)
}

// namesRepository reports whether variable is one that git sets for its hooks. Those would make git use
// the same repository in every folder.
func namesRepository(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE"
}
