package job

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The placeholders that are not axes of a matrix. Only paths take the last two.
const (
	IndexParam   = "index"
	LineParam    = "line"
	JobParam     = "job"
	AttemptParam = "attempt"
)

// Placeholders are the values for which {name} stands in one task's texts.
type Placeholders struct {
	params  []Param // if several have one name, the first wins
	inShell bool    // see Sweep.ReplacesInShell
}

// Sweeps reports whether s names a sweep key, even if that is only `tasks: 1`.
func (s *Stage) Sweeps() bool {
	sweep := &s.Sweep
	return sweep.Count+len(sweep.Array.Ranges)+len(sweep.Matrix)+len(sweep.Lines)+len(sweep.Columns)+len(s.Roles) > 0
}

// Placeholders returns the placeholders of a task's arguments and env. An allocation, or a stage without
// a sweep, has none, so that a program's own braces are left alone.
func (s *Stage) Placeholders(ordinal int) Placeholders {
	if !s.Sweeps() || s.Slurm != nil {
		return Placeholders{}
	}
	return s.sweepPlaceholders(ordinal)
}

func (s *Stage) sweepPlaceholders(ordinal int) Placeholders {
	return Placeholders{append(s.Sweep.Params(ordinal), Param{IndexParam, strconv.Itoa(s.Index(ordinal))}), s.Sweep.ReplacesInShell}
}

// PathPlaceholders returns the placeholders of an attempt's cwd and output. Before the job has a
// number, id is zero and {job} stays as it is.
func (s *Stage) PathPlaceholders(ordinal int, id ID, attempt int) Placeholders {
	all := s.sweepPlaceholders(ordinal)
	all.params = append(all.params, Param{AttemptParam, strconv.Itoa(attempt)})
	if id != 0 {
		all.params = append(all.params, Param{JobParam, strconv.FormatInt(int64(id), 10)})
	}
	return all
}

// Names returns the names that p replaces, each once.
func (p Placeholders) Names() (names []string) {
	for _, param := range p.params {
		names = append(names, param.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// MakesCwd reports whether the cwd of s is created if it is missing. That is so if it has a
// placeholder.
func (s *Stage) MakesCwd() bool {
	for word := range bracedWords(s.Cwd, s.Sweep.ReplacesInShell) {
		if !word.doubled && slices.Contains(s.PathNames(), word.name) {
			return true
		}
	}
	return false
}

// PathNames returns the names of the placeholders that cwd and output take.
func (s *Stage) PathNames() []string {
	const anyJob = 1
	return s.PathPlaceholders(0, anyJob, 1).Names()
}

// Expand replaces {name} with its value, and {{name}} with {name}. Other braces stay,
// as does all within a shell's ${...}. A value is never expanded again.
func (p Placeholders) Expand(text string) string {
	var expanded strings.Builder
	done := 0
	for word := range bracedWords(text, p.inShell) {
		i := slices.IndexFunc(p.params, func(param Param) bool { return param.Name == word.name })
		if i < 0 {
			continue
		}
		expanded.WriteString(text[done:word.start])
		if word.doubled {
			expanded.WriteString("{" + word.name + "}")
		} else {
			expanded.WriteString(p.params[i].Value)
		}
		done = word.end
	}
	if done == 0 {
		return text
	}
	return expanded.String() + text[done:]
}

// Mentions reports whether any text of s has the named placeholder, doubled or not.
func (s *Stage) Mentions(name string) bool {
	for _, text := range s.texts() {
		for word := range bracedWords(text.text, s.Sweep.ReplacesInShell) {
			if word.name == name {
				return true
			}
		}
	}
	return false
}

// keyText is a text that takes placeholders, with its key in a job file.
type keyText struct{ key, text string }

func (s *Stage) texts() []keyText {
	var texts []keyText
	for _, role := range s.AllRoles() {
		for _, argument := range role.Command {
			texts = append(texts, keyText{"command", argument})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		texts = append(texts, keyText{"env", s.Env[name]})
	}
	for _, glob := range s.Outputs {
		texts = append(texts, keyText{"outputs", glob})
	}
	return append(texts, keyText{"cwd", s.Cwd}, keyText{"output", s.Output})
}

// bracedWord is a {name} or a {{name}}, at text[start:end].
type bracedWord struct {
	name       string
	start, end int
	doubled    bool
}

// bracedWords finds the candidates for placeholders: the innermost pairs of braces. Unless inShellToo
// is set, it skips those within a shell's ${...}. ${{name}} is not shell syntax, and yields its
// {{name}}.
func bracedWords(text string, inShellToo bool) iter.Seq[bracedWord] {
	return func(yield func(bracedWord) bool) {
		balanced := true // after one ${ that never closes, searching for further ends would take quadratic time
		for i := 0; i < len(text); i++ {
			if text[i] != '{' {
				continue
			}
			word, found := wordAt(text, i)
			switch inShell := !inShellToo && i > 0 && text[i-1] == '$'; {
			case found && (word.doubled || !inShell):
				if !yield(word) {
					return
				}
				i = word.end - 1
			case inShell && balanced:
				length := balancedLength(text[i:])
				balanced = length > 0
				i += max(length-1, 0)
			}
		}
	}
}

// wordAt reads the {{name}} or {name} that begins at the brace text[start], if one does.
func wordAt(text string, start int) (word bracedWord, found bool) {
	rest, doubled := strings.CutPrefix(text[start+1:], "{")
	closing := "}"
	if doubled {
		closing = "}}"
	}
	length := strings.IndexAny(rest, "{}")
	if length < 0 || !strings.HasPrefix(rest[length:], closing) {
		return bracedWord{}, false
	}
	return bracedWord{rest[:length], start, start + length + 2*len(closing), doubled}, true
}

// balancedLength returns the length up to the brace that closes text's first, or zero.
func balancedLength(text string) int {
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return i + 1
		}
	}
	return 0
}
