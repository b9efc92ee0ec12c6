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

// git asks git itself what it ignores in a folder, since only it knows its index
// and all of its settings.
type git struct {
	dir     string
	scratch string // an empty repository that stands in where dir is in none
}

var errNoRepository = errors.New("not a git repository")

// openGit returns the git for dir, which the caller must close. A folder that its
// repository ignores as a whole counts as being in none.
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

// files lists what is tracked, whether or not it exists, and what else is not
// ignored. A submodule or a repository within is listed as one path.
func (g git) files(ctx context.Context) ([]string, error) {
	out, err := g.run(ctx, nil, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	return splitPaths(out), err
}

// ignored returns those of paths that are.
func (g git) ignored(ctx context.Context, paths []string) ([]string, error) {
	var question []byte
	for _, path := range paths {
		question = fmt.Appendf(question, "./%s\x00", path) // a leading colon would be magic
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

// namesRepository picks out what git sets for its hooks, which would send it to
// one repository from every folder.
func namesRepository(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE"
}
