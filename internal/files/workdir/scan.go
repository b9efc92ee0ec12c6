package workdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Tree is what a snapshot of a folder would hold.
type Tree struct {
	dir     string
	entries []entry // sorted by path, so a folder comes before its contents
}

type entry struct {
	path string // relative to the tree's folder
	mode fs.FileMode
	size int64  // the size of a regular file
	link string // the target of a symbolic link
}

// Scan lists the files, links and folders under dir that git does not ignore, apart from .git and the
// paths in never. It follows no symbolic link.
func Scan(ctx context.Context, dir string, never ...string) (*Tree, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	s := scanner{dir: dir, found: map[string]entry{}, never: map[string]bool{}}
	for _, path := range never {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			s.never[resolved] = true
		}
	}
	if s.never[dir] {
		return nil, fmt.Errorf("%s holds allot's own state: submit from another directory", dir)
	}
	_, err = exec.LookPath("git")
	if errors.Is(err, exec.ErrNotFound) {
		err = s.scanWithoutGit()
	} else {
		err = s.scanRepository(ctx, ".")
	}
	tree := &Tree{dir: dir}
	for _, path := range slices.Sorted(maps.Keys(s.found)) {
		tree.entries = append(tree.entries, s.found[path])
	}
	return tree, err
}

type scanner struct {
	dir   string
	never map[string]bool // the absolute paths to leave out
	found map[string]entry
}

// take adds a path and the folders above it, unless the path no longer exists or does not belong in a
// snapshot. It reports whether the path is a folder that is now in the tree.
func (s *scanner) take(path string) (folder bool, err error) {
	if known, ok := s.found[path]; ok || path == "." {
		return !ok || known.mode.IsDir(), nil
	}
	full := filepath.Join(s.dir, path)
	if in, err := s.take(filepath.Dir(path)); !in || s.never[full] || filepath.Base(path) == ".git" {
		return false, err
	}
	info, err := os.Lstat(full)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	e := entry{path: path, mode: info.Mode()}
	switch e.mode.Type() {
	case 0:
		e.size = info.Size()
	case fs.ModeSymlink:
		e.link, err = os.Readlink(full)
	case fs.ModeDir:
	default:
		return false, nil
	}
	s.found[path] = e
	return e.mode.IsDir(), err
}

// scanRepository adds what is under top by the rules of top's own repository.
func (s *scanner) scanRepository(ctx context.Context, top string) error {
	g, err := openGit(ctx, filepath.Join(s.dir, top))
	defer g.close()
	if err != nil {
		return err
	}
	if resolved, err := filepath.EvalSymlinks(g.scratch); err == nil {
		s.never[resolved] = true
	}
	paths, err := g.files(ctx)
	if err != nil {
		return err
	}
	others := map[string]bool{} // folders that git does not look into
	for _, path := range paths {
		folder, err := s.take(filepath.Join(top, path))
		others[path] = folder
		if folder && path != "." && exists(filepath.Join(g.dir, path, ".git")) {
			err = s.scanRepository(ctx, filepath.Join(top, path))
		}
		if err != nil {
			return err
		}
	}
	return s.scanFolders(ctx, g, top, others)
}

// scanFolders adds the folders in which git lists no file, such as empty ones. It asks git about one
// level of folders at a time.
func (s *scanner) scanFolders(ctx context.Context, g git, top string, skip map[string]bool) error {
	for level := []string{"."}; len(level) > 0; {
		var next, unlisted []string
		for _, parent := range level {
			children, err := os.ReadDir(filepath.Join(g.dir, parent))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			for _, child := range children {
				switch path := filepath.Join(parent, child.Name()); {
				case !child.IsDir() || skip[path] || child.Name() == ".git":
				case s.found[filepath.Join(top, path)].mode.IsDir():
					next = append(next, path)
				default:
					unlisted = append(unlisted, path)
				}
			}
		}
		kept, err := s.takeUnlessIgnored(ctx, g, top, unlisted)
		if err != nil {
			return err
		}
		level = slices.Concat(next, kept)
	}
	return nil
}

func (s *scanner) takeUnlessIgnored(ctx context.Context, g git, top string, folders []string) (kept []string, err error) {
	if len(folders) == 0 {
		return nil, nil
	}
	ignored, err := g.ignored(ctx, folders)
	if err != nil {
		return nil, err
	}
	slices.Sort(ignored)
	for _, path := range folders {
		if _, is := slices.BinarySearch(ignored, path); is {
			continue
		}
		if in, err := s.take(filepath.Join(top, path)); err != nil {
			return nil, err
		} else if in {
			kept = append(kept, path)
		}
	}
	return kept, nil
}

// scanWithoutGit adds everything under the folder. It fails if it meets a .git or a .gitignore, since
// only git could say what to leave out.
func (s *scanner) scanWithoutGit() error {
	needsGit := func(sign string) error {
		return fmt.Errorf("there is %s, but no git to say what it ignores: install git", sign)
	}
	for dir := s.dir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if sign := filepath.Join(dir, ".git"); exists(sign) {
			return needsGit(sign)
		}
	}
	return filepath.WalkDir(s.dir, func(full string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if found.Name() == ".git" || found.Name() == ".gitignore" {
			return needsGit(full)
		}
		path, _ := Within(s.dir, full)
		in, err := s.take(path)
		if err == nil && found.IsDir() && !in {
			return fs.SkipDir
		}
		return err
	})
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
