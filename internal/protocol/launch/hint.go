package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// interpreters run the files that have these extensions.
var interpreters = map[string]string{".py": "python", ".sh": "bash", ".r": "Rscript", ".jl": "julia", ".js": "node", ".pl": "perl", ".rb": "ruby"}

// HowToRun is for a command's first word that is no program on PATH. If it names a file in dir that would
// not start as it was typed, HowToRun says what to type instead. Otherwise it returns "".
func HowToRun(word, dir string) string {
	path := word
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, word)
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	extension, asPath := strings.ToLower(filepath.Ext(word)), word
	if !strings.Contains(word, "/") {
		asPath = "./" + word
	}
	switch executable := info.Mode()&0o111 != 0; {
	case executable && asPath == word:
		return ""
	case extension == ".yaml", extension == ".yml":
		return fmt.Sprintf("for a job file, use `allot run -f %s`", word)
	case interpreters[extension] != "":
		return fmt.Sprintf("to run the file of that name, write `%s %s`", interpreters[extension], word)
	case executable:
		return fmt.Sprintf("to run the file of that name, write `%s`", asPath)
	}
	return fmt.Sprintf("to run the file of that name, put its interpreter before it, or do `chmod +x %s` and write `%s`", word, asPath)
}
