package workdir

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// build runs a script in a new folder, as a user with no git settings.
func build(t *testing.T, script string) string {
	t.Helper()
	if _, err := exec.LookPath("git"); errors.Is(err, exec.ErrNotFound) && strings.Contains(script, "git") {
		t.Skip("git is not installed")
	}
	dir := t.TempDir()
	t.Cleanup(func() { _ = RemoveCopy(dir) })
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(dir))
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `
		umask 022
		files() { for f; do mkdir -p -- "$(dirname -- "$f")"; echo x > "$f"; done; }
		commit() { git add -A; git -c user.name=u -c user.email=u@example.com commit -qm m; }
	`+script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func (t *Tree) names() string {
	var names []string
	for _, e := range t.entries {
		names = append(names, e.name())
	}
	return strings.Join(names, " ")
}

func TestScan(t *testing.T) {
	for name, c := range map[string]struct{ script, from, want string }{
		"nested rules": {
			`git init -q; files a.py a.log sub/b.log sub/keep.log sub/c.tmp c.tmp data/big
			 printf '\357\273\277*.log\r\n/data/\r\n' > .gitignore; printf '!keep.log\n*.tmp\n' > sub/.gitignore`,
			".", ".gitignore a.py c.tmp sub/ sub/.gitignore sub/keep.log"},
		"exclude and global rules": {
			`git init -q; files a b c; mkdir -p .git/info ~/.config/git; echo a > .git/info/exclude; echo b > ~/.config/git/ignore`,
			".", "c"},
		"a subfolder": {
			`git init -q; files top sub/a sub/a.log sub/secret; mkdir sub/empty; printf '*.log\n/sub/secret\n' > .gitignore`,
			"sub", "a empty/"},
		"tracked files": {
			`git init -q; files gone old/gone build/kept became-folder became-link/f; commit
			 rm -r gone old became-folder became-link; files build/new became-folder/f real/f; ln -s real became-link; echo build > .gitignore`,
			".", ".gitignore became-folder/ became-folder/f became-link build/ build/kept real/ real/f"},
		"empty folders": {
			`git init -q; mkdir -p a/b/c a/cache/d :odd '*'; files logs/x.log out/x; printf 'cache/\n*.log\nout/*\n' > .gitignore`,
			".", "*/ .gitignore :odd/ a/ a/b/ a/b/c/ logs/ out/"},
		"submodules": {
			`git init -q lib; (cd lib; files f.py; echo '*.o' > .gitignore; commit)
			 git init -q app; cd app; for name in sub unused; do git -c protocol.file.allow=always submodule -q add ../lib $name; done; commit
			 git submodule -q deinit unused; files sub/new sub/f.o; mkdir sub/empty unused/stray`,
			"app", ".gitmodules sub/ sub/.gitignore sub/empty/ sub/f.py sub/new unused/"},
		"a repository within": {
			`git init -q; git init -q inner; git init -q ignored; files inner/a inner/b ignored/a; echo b > inner/.gitignore; echo ignored > .gitignore`,
			".", ".gitignore inner/ inner/.gitignore inner/a"},
		"no repository": {
			`files a b sub/c sub/d fake/.git/x fake/e; echo b > .gitignore; echo c > sub/.gitignore; mkdir empty; mkfifo pipe`,
			".", ".gitignore a empty/ fake/ fake/e sub/ sub/.gitignore sub/d"},
		"a folder that is ignored whole": {
			`git init -q; echo '*' > .gitignore; files work/a work/b; echo b > work/.gitignore`,
			"work", ".gitignore a"},
		"allot's own": {
			`git init -q; files a state/allot.db state/logs/1 config/login.json; mkdir state/empty`,
			".", "a config/"},
		"through a link": {`git init -q real; files real/a; ln -s real link`, "link", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := build(t, c.script)
			t.Setenv("GIT_DIR", t.TempDir()) // as in a hook
			tree, err := Scan(t.Context(), filepath.Join(dir, c.from), filepath.Join(dir, "state"), filepath.Join(dir, "config/login.json"))
			expect.OK(t, err)
			expect.Equal(t, "paths", tree.names(), c.want)
		})
	}
}

func TestScanRefusesToGuess(t *testing.T) {
	dir := build(t, `git init -q broken; echo junk > broken/.git/index; files rules/sub/.gitignore plain/a plain/state/db; mkdir plain/empty broken/sub`)
	scan := func(from string) (*Tree, error) {
		return Scan(t.Context(), filepath.Join(dir, from), filepath.Join(dir, "plain/state"))
	}
	_, err := scan("broken")
	expect.Error(t, err, "index")
	_, err = scan("plain/state")
	expect.Error(t, err, "allot's own state")

	t.Setenv("PATH", t.TempDir())
	for _, from := range []string{"broken/sub", "rules"} {
		_, err = scan(from)
		expect.Error(t, err, "install git")
	}
	expect.Equal(t, "paths without git", expect.Value(scan("plain")).names(), "a empty/")
}

func TestOverTheLimit(t *testing.T) {
	dir := build(t, `files main.py runs/deep/er/model.pt data/1 data/2 data/3`)
	for path, mib := range map[string]int64{"runs/deep/er/model.pt": 400, "data/1": 60, "data/2": 50, "data/3": 40} {
		expect.OK(t, os.Truncate(filepath.Join(dir, path), mib<<20))
	}
	tree := expect.Value(Scan(t.Context(), dir))
	expect.OK(t, tree.CheckSize(tree.Size()))
	err := tree.CheckSize(DefaultLimit)
	expect.Error(t, err, "would take 550 MiB, which is over the server's snapshot_limit of 500 MiB")
	_, list, _ := strings.Cut(err.Error(), "\n")
	expect.Equal(t, "the largest", strings.Join(strings.Fields(list), " "), "400 MiB runs/deep/er/model.pt 150 MiB data/ 60 MiB data/1 50 MiB data/2 40 MiB data/3")
}

func TestHasFolder(t *testing.T) {
	tree := expect.Value(Scan(t.Context(), build(t, `files a/b/f; ln -s a link`)))
	for path, want := range map[string]bool{".": true, "a/b": true, "link": true, "link/b": true, "a/b/f": false, "a/c": false, "c/d": false} {
		expect.Equal(t, path, tree.HasFolder(path), want)
	}
}
