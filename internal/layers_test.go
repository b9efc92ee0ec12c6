// Package internal holds only the tests of the rules that span all the packages below it.
package internal

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

const module = "github.com/allot/allot/internal/"

// mayImport says what the packages in each folder may import beyond that folder. An entry
// covers everything below it.
var mayImport = map[string][]string{
	"base":     {},
	"model":    {"base/suggest", "base/lazy"},
	"sched":    {"model"},
	"files":    {"base", "model"},
	"protocol": {"base", "model", "files"},
	"compat":   {"base", "model", "protocol"},
	"worker":   {"base", "model", "files", "protocol", "compat/spark", "compat/slurm/allocation", "compat/slurm/filename"},
	"pool":     {"base", "model", "files", "protocol", "config/yamlkeys"},
	"config":   {"base", "model", "files", "protocol", "sched", "compat", "pool", "worker/device"},
	"sim":      {"base", "model", "protocol", "sched", "config", "worker/device"},
	"server":   {"base", "model", "files", "protocol", "sched", "compat/spark", "config", "pool", "sim/scenario", "sim/forecast"},
	"cli":      {"base", "model", "files", "protocol", "sched", "compat", "config", "pool", "server", "worker", "sim"},
}

// The pure packages have no clock, I/O, goroutine, lock, protobuf type or randomness.
var (
	pure        = []string{"model", "sched", "base/suggest"}
	pureImports = []string{
		"cmp", "encoding/binary", "errors", "fmt", "hash/fnv", "iter", "maps", "math", "math/big", "math/bits", "regexp",
		"path", "slices", "sort", "strconv", "strings", "time", "unicode", "unicode/utf8", "github.com/agnivade/levenshtein",
	}
	impureCalls = []string{
		"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.Tick", "time.NewTimer", "time.NewTicker",
		"fmt.Print", "fmt.Printf", "fmt.Println",
	}
)

// sourceFile is a Go file that is neither a test nor generated.
type sourceFile struct {
	*ast.File
	name, pkg string // both relative to this folder
}

func readSource(t *testing.T) (files []sourceFile, positions *token.FileSet) {
	positions = token.NewFileSet()
	expect.OK(t, filepath.WalkDir(".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(positions, name, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err == nil && !ast.IsGenerated(file) {
			files = append(files, sourceFile{file, name, path.Dir(name)})
		}
		return err
	}))
	if len(files) == 0 {
		t.Fatal("found no source")
	}
	return files, positions
}

// imports returns a file's imports: allot's own, relative to this folder, and the others.
func (f sourceFile) imports() (own, foreign []string) {
	for _, spec := range f.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		if relative, isOwn := strings.CutPrefix(imported, module); isOwn {
			own = append(own, relative)
		} else {
			foreign = append(foreign, imported)
		}
	}
	return own, foreign
}

func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

func TestEachFolderImportsOnlyWhatItMay(t *testing.T) {
	files, _ := readSource(t)
	for _, f := range files {
		folder, _, _ := strings.Cut(f.pkg, "/")
		allowed, listed := mayImport[folder]
		if !listed {
			t.Errorf("%s is in a folder that mayImport does not list", f.name)
		}
		own, _ := f.imports()
		for _, imported := range own {
			if !within(imported, folder) && !within(imported, allowed...) {
				t.Errorf("%s imports %s", f.name, imported)
			}
		}
	}
}

func TestLeaderReachesNothingOfTheWorkers(t *testing.T) {
	files, _ := readSource(t)
	reached := []string{"server/leader"}
	for i := 0; i < len(reached); i++ {
		for _, f := range files {
			if f.pkg != reached[i] {
				continue
			}
			own, _ := f.imports()
			for _, imported := range own {
				if within(imported, "worker", "compat", "pool") {
					t.Errorf("%s, which the leader reaches, imports %s", f.name, imported)
				} else if !slices.Contains(reached, imported) {
					reached = append(reached, imported)
				}
			}
		}
	}
	if !slices.Contains(reached, "sched") {
		t.Errorf("the leader reaches only %v: has it moved?", reached)
	}
}

func TestTheCoreIsPure(t *testing.T) {
	files, _ := readSource(t)
	for _, f := range files {
		if !within(f.pkg, pure...) {
			continue
		}
		_, foreign := f.imports()
		for _, imported := range foreign {
			if !slices.Contains(pureImports, imported) {
				t.Errorf("%s imports %s", f.name, imported)
			}
		}
		for node := range ast.Preorder(f.File) {
			switch node := node.(type) {
			case *ast.GoStmt, *ast.ChanType:
				t.Errorf("%s is concurrent", f.name)
			case *ast.SelectorExpr:
				if pkg, ok := node.X.(*ast.Ident); ok && slices.Contains(impureCalls, pkg.Name+"."+node.Sel.Name) {
					t.Errorf("%s calls %s.%s", f.name, pkg.Name, node.Sel.Name)
				}
			}
		}
	}
}

// A header may declare variables, which end with the statement. Any other effect is easily overlooked there.
func TestHeadersOfIfAndSwitchOnlyDeclare(t *testing.T) {
	files, positions := readSource(t)
	for _, f := range files {
		for node := range ast.Preorder(f.File) {
			var header ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				header = node.Init
			case *ast.SwitchStmt:
				header = node.Init
			}
			if assignment, ok := header.(*ast.AssignStmt); header != nil && (!ok || assignment.Tok != token.DEFINE) {
				t.Errorf("%s: put the statement on a line of its own", positions.Position(header.Pos()))
			}
		}
	}
}
