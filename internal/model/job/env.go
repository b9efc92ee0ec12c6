package job

import (
	"errors"
	"strings"
)

// SplitAtSelf splits the value that a job gives a variable at each reference to that same variable,
// written $NAME or ${NAME}. Extend later puts the variable's former value between the parts, so a value
// with one part replaces the variable outright. $$NAME and $${NAME} are escapes for the text with one
// $.
func SplitAtSelf(name, value string) (parts []string) {
	var part strings.Builder
	for {
		before, reference, after := cutReference(name, value)
		before, escaped := strings.CutSuffix(before, "$")
		part.WriteString(before)
		switch {
		case reference == "" && escaped:
			return append(parts, part.String()+"$")
		case reference == "":
			return append(parts, part.String())
		case escaped:
			part.WriteString(reference)
		default:
			parts = append(parts, part.String())
			part.Reset()
		}
		value = after
	}
}

// cutReference cuts text around its first $NAME or ${NAME}. If there is none, before is all of it.
func cutReference(name, text string) (before, reference, after string) {
	for i := range len(text) {
		if text[i] != '$' {
			continue
		}
		if rest, ok := strings.CutPrefix(text[i+1:], name); ok && (rest == "" || !isNameByte(rest[0])) {
			return text[:i], "$" + name, rest
		}
		if rest, ok := strings.CutPrefix(text[i+1:], "{"+name+"}"); ok {
			return text[:i], "${" + name + "}", rest
		}
	}
	return text, "", ""
}

func isNameByte(b byte) bool {
	return b == '_' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
}

// Extend joins the parts of a value with the variable's former value between them. If
// that is empty, a colon beside it goes too: in a search path, an empty entry would
// mean the working directory.
func Extend(parts []string, former string) (string, error) {
	if (len(parts)-1)*len(former) > MaxEnvironBytes {
		return "", errors.New("extended, the value is more than the environment's limit of 1 MiB")
	}
	if former != "" {
		return strings.Join(parts, former), nil
	}
	var value []byte
	for i, part := range parts {
		afterColon := len(value) > 0 && value[len(value)-1] == ':'
		switch {
		case i == 0:
		case afterColon && (part == "" || part[0] == ':'):
			value = value[:len(value)-1]
		case len(value) == 0:
			part = strings.TrimPrefix(part, ":")
		}
		value = append(value, part...)
	}
	return string(value), nil
}

// EscapeSelf escapes the references to a variable in text, so that the variable is set to exactly that
// text.
func EscapeSelf(name, text string) string {
	var value strings.Builder
	for text != "" {
		before, reference, after := cutReference(name, text)
		value.WriteString(before)
		if reference != "" {
			value.WriteString("$" + reference)
		}
		text = after
	}
	return value.String()
}

// Compose returns one value that has the effect of setting a variable to earlier and then to later.
func Compose(name, later, earlier string) (string, error) {
	const self = "\x00" // no value can contain a NUL
	if err := refuseNUL("env", later, earlier); err != nil {
		return "", err
	}
	value, err := Extend(SplitAtSelf(name, later), strings.Join(SplitAtSelf(name, earlier), self))
	return strings.ReplaceAll(EscapeSelf(name, value), self, "${"+name+"}"), err
}

// editsEnv reports whether s unsets or extends a variable. The worker must do that, since the variable
// may exist only on its node.
func (s *Stage) editsEnv() bool {
	for name, value := range s.Env {
		if len(SplitAtSelf(name, value)) > 1 {
			return true
		}
	}
	return len(s.UnsetEnv) > 0
}
