package launch

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/protocol/wire"
)

// The bounds on reading a program.
const (
	maxPathsTried   = 512
	maxProgramBytes = 1 << 20
)

var (
	// scriptPattern matches a path that may be a script's, or the module after python's -m.
	scriptPattern = lazy.Regexp(`-m\s+([\w.]+)|(\$?[\w./+-]*(?:\.py|\.sh|\.bash)\b|\./[\w./+-]+)`)
	// importPattern matches the modules of Python's `from a import b` and `import a, b as c`.
	importPattern = lazy.Regexp(`(?m)(?:^|[;:"'])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+\(?([\w., \t]*)`)
)

// program is what can be seen of a task's code before it runs: its arguments, the scripts
// that they name, and the scripts and modules beside them that those name in turn.
// Installed packages are not read.
type program struct {
	text    string
	modules []string // the top-level ones that it imports
}

func (p program) imports(modules ...string) bool {
	return slices.ContainsFunc(modules, func(module string) bool { return slices.Contains(p.modules, module) })
}

// source is a text to search, with the folder in which to look for what it names.
type source struct{ text, dir string }

func readProgram(launch *wire.Launch) program {
	var p program
	var text strings.Builder
	reader := scriptReader{tried: map[string]bool{}, room: maxProgramBytes}
	reader.found = []source{{strings.Join(launch.Args, "\n"), launch.Dir}}
	for _, arg := range launch.Args {
		reader.read(arg, launch.Dir)
	}
	for len(reader.found) > 0 {
		from := reader.found[0]
		reader.found = reader.found[1:]
		text.WriteString(from.text + "\n")
		for _, match := range scriptPattern().FindAllStringSubmatch(from.text, -1) {
			if module := match[1]; module != "" {
				reader.readModule(module, launch.Dir)
			} else {
				reader.readScript(match[2], launch.Dir, from.dir)
			}
		}
		for _, module := range importsOf(from.text) {
			top, _, _ := strings.Cut(module, ".")
			p.modules = append(p.modules, top)
			reader.readModule(module, from.dir, launch.Dir)
		}
	}
	p.text = text.String()
	return p
}

// importsOf returns the modules that Python code may import. For `from a import b` those are a and a.b.
func importsOf(code string) (modules []string) {
	for _, match := range importPattern().FindAllStringSubmatch(code, -1) {
		prefix := ""
		if from := match[1]; from != "" {
			modules, prefix = append(modules, from), from+"."
		}
		for item := range strings.SplitSeq(match[2], ",") {
			if words := strings.Fields(item); len(words) > 0 {
				modules = append(modules, prefix+words[0])
			}
		}
	}
	return modules
}

// scriptReader reads each file once, within the bounds.
type scriptReader struct {
	found []source // the sources that have been read and not yet searched
	tried map[string]bool
	room  int // how many more bytes may be read
}

func (r *scriptReader) readModule(module string, dirs ...string) {
	path := strings.ReplaceAll(strings.Trim(module, "."), ".", "/")
	for _, dir := range dirs {
		r.read(path+".py", dir)
		if r.read(path+"/__init__.py", dir) {
			r.read(path+"/__main__.py", dir)
		}
	}
}

// readScript also tries a path such as $HERE/train.py from each of dirs.
func (r *scriptReader) readScript(path string, dirs ...string) {
	_, afterFirst, _ := strings.Cut(path, "/")
	for _, dir := range dirs {
		if !r.read(path, dir) && strings.IndexAny(path, "$/") == 0 {
			r.read(afterFirst, dir)
		}
	}
}

// read adds a file to found if it is a script, and reports whether it did.
func (r *scriptReader) read(path, dir string) bool {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if r.tried[path] || len(r.tried) == maxPathsTried {
		return false
	}
	r.tried[path] = true
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // opening a device or a FIFO has effects
		return false
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	const shebang = "#!"
	start := make([]byte, len(shebang))
	_, _ = file.ReadAt(start, 0) // a shorter file has none
	if string(start) != shebang && !slices.Contains([]string{".py", ".sh", ".bash"}, filepath.Ext(path)) {
		return false
	}
	text, _ := io.ReadAll(io.LimitReader(file, int64(r.room))) // the task will meet any error itself
	r.room -= len(text)
	r.found = append(r.found, source{strings.TrimPrefix(string(text), "\uFEFF"), filepath.Dir(path)})
	return true
}
