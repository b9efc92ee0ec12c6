// Package internal holds only the tests of how the packages below it may depend on each other.
package internal

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/allot/allot/internal/"

// layers lists the packages from the bottom up. One imports only from its own layer and below.
var layers = [][]string{
	pure,
	{"account", "atomicfile", "auth", "blob", "cgroup", "config", "convert", "cork", "device", "duplex", "expect", "headroom", "history", "home", "launch", "lazy", "logind", "meter", "monitor", "pace", "pgtest", "pool", "presence", "report", "rlimit", "smitest", "share", "snapshot", "spark", "store", "supervise", "taskenv", "textfile", "tunnel", "unixsock", "version", "web", "wire", "yarn"},
	{"client", "engine", "server", "sim", "worker"},
	{"bench", "cli", "doctor", "faultsim", "local"},
}

// pure packages have no clock, I/O, goroutine, lock, protobuf type or randomness.
var pure = []string{"job", "ordered", "pack", "place", "queue", "resource", "sched", "suggest"}

var pureImports = []string{
	"cmp", "encoding/binary", "errors", "fmt", "hash/fnv", "iter", "maps", "math", "math/big", "math/bits", "regexp",
	"slices", "sort", "strconv", "strings", "time", "unicode", "unicode/utf8", "github.com/agnivade/levenshtein",
}

var impureCalls = []string{
	"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.Tick", "time.NewTimer", "time.NewTicker",
	"fmt.Print", "fmt.Printf", "fmt.Println",
}

func layerOf(path string) int {
	name, _, _ := strings.Cut(path, "/")
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
}

func TestLayers(t *testing.T) {
	checked := 0
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			checked++
			for _, fault := range faults(filepath.ToSlash(path), file) {
				t.Errorf("%s %s", path, fault)
			}
		}
		return err
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d files: %v", checked, err)
	}
}

func faults(path string, file *ast.File) (found []string) {
	layer := layerOf(path)
	if layer < 0 {
		return []string{"is in no layer"}
	}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		if own, ok := strings.CutPrefix(imported, module); ok && layerOf(own) > layer || !ok && layer == 0 && !slices.Contains(pureImports, imported) {
			found = append(found, "imports "+imported)
		}
	}
	if layer > 0 {
		return found
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.GoStmt, *ast.ChanType:
			found = append(found, "is concurrent")
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && slices.Contains(impureCalls, pkg.Name+"."+node.Sel.Name) {
				found = append(found, "calls "+pkg.Name+"."+node.Sel.Name)
			}
		}
		return true
	})
	return found
}
