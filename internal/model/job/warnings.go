package job

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
)

// maxWarnings bounds the warnings about one job.
const maxWarnings = 10

// Warnings returns warnings about text that looks as if it were meant to be replaced, but will not be.
// They are not errors, since the text may be a program's own.
func (s *Spec) Warnings() []string {
	var warnings []string
	for i := range s.Stages {
		stage := &s.Stages[i]
		for _, slip := range slices.Concat(stage.placeholderSlips(), stage.shellWarnings(), stage.envWarnings()) {
			if len(s.Stages) > 1 {
				slip = "stage " + stage.Name + ": " + slip
			}
			if len(warnings) < maxWarnings && !slices.Contains(warnings, slip) {
				warnings = append(warnings, slip)
			}
		}
	}
	return warnings
}

func (s *Stage) placeholderSlips() (warnings []string) {
	texts, used := s.texts(), map[string]bool{}
	for _, text := range texts {
		for word := range bracedWords(text.text, false) {
			used[word.name] = true
		}
	}
	inCommands, inPaths := s.Placeholders(0).Names(), s.PathNames()
	for _, text := range texts {
		known := inCommands
		if text.key == "cwd" || text.key == "output" || text.key == "outputs" {
			known = inPaths
		}
		for word := range bracedWords(text.text, false) {
			if len(warnings) == maxWarnings || word.doubled || slices.Contains(known, word.name) {
				continue
			}
			slip := ""
			if meant := nearMiss(word.name, known, used); meant != "" {
				slip = fmt.Sprintf("{%s} in %s is not replaced: did you mean {%s}?", word.name, text.key, meant)
			} else if s.Sweeps() && (word.name == JobParam || word.name == AttemptParam) {
				slip = fmt.Sprintf("{%s} is replaced only in cwd, output and outputs: in %s, a task has it as ALLOT_%s", word.name, text.key, strings.ToUpper(word.name))
			}
			if slip != "" && !slices.Contains(warnings, slip) {
				warnings = append(warnings, slip)
			}
		}
	}
	return warnings
}

// shellWarnings warns of placeholders within ${...}, where they are not replaced. A plain ${name} may be a
// shell's own variable, so it counts only if the tasks get that value in no other way.
func (s *Stage) shellWarnings() (warnings []string) {
	texts, known := s.texts(), s.Placeholders(0).Names()
	checked := map[string]bool{IndexParam: true}
	for _, text := range texts {
		replaced := map[int]bool{}
		for word := range bracedWords(text.text, false) {
			replaced[word.start] = true
		}
		for word := range bracedWords(text.text, true) {
			if len(warnings) == maxWarnings || replaced[word.start] || word.doubled || !slices.Contains(known, word.name) {
				continue
			}
			variable := ParamVariable(word.name)
			if word.name == IndexParam {
				variable = "ALLOT_TASK"
			}
			if strings.HasSuffix(text.text[:word.start], "$") {
				names := func(text keyText) bool { return strings.Contains(text.text, variable) }
				fine := checked[word.name] || s.Mentions(word.name) || slices.ContainsFunc(texts, names)
				checked[word.name] = true
				if fine {
					continue
				}
			}
			warnings = append(warnings, fmt.Sprintf("{%s} in %s is not replaced within ${...}: a shell has it as $%s", word.name, text.key, variable))
		}
	}
	return warnings
}

// nearMiss returns the known name that a word in braces was likely meant to be, or "".
// A misspelling counts only if the right spelling is used nowhere.
func nearMiss(word string, known []string, used map[string]bool) string {
	word, _, _ = strings.Cut(word, ":") // Python's {index:03d}
	word = strings.TrimSpace(word)
	for _, name := range known {
		if ParamVariable(name) == ParamVariable(word) {
			return name
		}
	}
	if meant := suggest.Closest(word, known); !used[meant] {
		return meant
	}
	return ""
}

// envWarnings warns of references to other variables in a value that extends its own variable, such as
// $HOME in $HOME/bin:$PATH. Those are not expanded.
func (s *Stage) envWarnings() (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		parts := SplitAtSelf(name, s.Env[name])
		if len(parts) > 1 && slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(part, "$") }) {
			warnings = append(warnings, fmt.Sprintf("in env, only $%s is replaced in the value of %[1]s: any other $ stays as text", name))
		}
	}
	return warnings
}
