package jobfile

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
)

// unnamed is the name of a job whose command does not begin with a program.
const unnamed = "job"

// DefaultName names a job after its file, or the script that its command runs, or else, if isProgram
// agrees, the command's first word. Every user sees names, and the first word of a mistyped command can be
// anything: HF_TOKEN=secret, a whole line in quotes, or the value of a misplaced flag.
func DefaultName(path string, spec *job.Spec, isProgram func(word string) bool) string {
	name := ""
	if path != "" {
		name = FileStem(path)
	} else if len(spec.Stages) > 0 {
		command := spec.Stages[0].AllRoles()[0].Command
		switch script := scriptOf(command); {
		case len(command) == 0:
		case script != "":
			name = script
		case isProgram(command[0]):
			name = filepath.Base(command[0])
		default:
			name = unnamed
		}
	}
	return strings.ToValidUTF8(name[:min(len(name), job.MaxNameBytes)], "")
}

var (
	// scriptRunner matches the interpreters and launchers whose names say nothing about a job.
	scriptRunner = lazy.Regexp(`^(python[\d.]*|pypy3?|ipython|(ba|da|z)?sh|Rscript|julia|node|perl|ruby|lua|` +
		`torchrun|accelerate|deepspeed|horovodrun|mpirun|mpiexec|srun|uv|poetry|pixi|conda|mamba|micromamba|env|time|nice)$`)
	scriptFile   = lazy.Regexp(`^[^-].*\.(py|sh|bash|[Rr]|jl|m?js|pl|rb|lua)$`)
	pythonModule = lazy.Regexp(`^[A-Za-z_][\w.]*$`)
)

// scriptOf returns the name of the script or the Python module that a command hands to an interpreter
// or a launcher, or "".
func scriptOf(command []string) string {
	if len(command) == 0 || !scriptRunner().MatchString(filepath.Base(command[0])) {
		return ""
	}
	for i, word := range command[1:] {
		switch before := command[i]; {
		case before == "-c": // the rest is a program's text, and its arguments
			return ""
		case IsPlainWord(word) && scriptFile().MatchString(word):
			return filepath.Base(word)
		case before == "-m" && pythonModule().MatchString(word) && !strings.HasPrefix(word, "torch.distributed."):
			return word
		}
	}
	return ""
}

// isProgramHere reports whether word is a program or a file on this machine, or is written as one that a node may have.
func isProgramHere(word string) bool {
	if IsPlainWord(word) && (strings.HasPrefix(word, "./") || strings.HasPrefix(word, "../")) {
		return true
	}
	_, notOnPath := exec.LookPath(word)
	_, noFile := os.Stat(word)
	return notOnPath == nil || noFile == nil
}

// IsPlainWord reports whether word has none of the characters that mark an assignment, a URL or a
// command line.
func IsPlainWord(word string) bool { return !strings.ContainsAny(word, "=:;,?&|@ \t\r\n") }
