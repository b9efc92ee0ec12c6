// Package getopt reads a command line by the rules of GNU getopt_long, as Slurm's commands do. Short
// options may be joined, a long one may be cut to any prefix that is its alone, and an optional value
// must touch its option.
package getopt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
)

// Option is one row of a Table.
type Option struct {
	// Names are the option's spellings, with | between them and the main one first. A name of one letter
	// is a short option. A final = says that it needs a value, and a final ? that it may have one.
	Names string
	// Set takes the value, which is empty if there is none.
	Set func(value string) error
}

// Name returns the main spelling, without dashes.
func (o Option) Name() string {
	name, _, _ := strings.Cut(strings.TrimRight(o.Names, "=?"), "|")
	return name
}

// NeedsValue reports whether o cannot be given without a value.
func (o Option) NeedsValue() bool { return strings.HasSuffix(o.Names, "=") }

// TakesValue reports whether o can be given a value.
func (o Option) TakesValue() bool { return o.NeedsValue() || strings.HasSuffix(o.Names, "?") }

func (o Option) spellings() []string { return strings.Split(strings.TrimRight(o.Names, "=?"), "|") }

// Table lists a command's options.
type Table []Option

// Parse sets the options, which may stand anywhere among args, and returns the other arguments.
func (t Table) Parse(args []string) (operands []string, err error) { return t.parse(args, true) }

// ParseLeading sets the options up to the first argument that is none, and returns the rest untouched.
func (t Table) ParseLeading(args []string) (rest []string, err error) { return t.parse(args, false) }

func (t Table) parse(args []string, anywhere bool) (operands []string, err error) {
	for len(args) > 0 && err == nil {
		switch arg := args[0]; {
		case arg == "--":
			return append(operands, args[1:]...), nil
		case strings.HasPrefix(arg, "--"):
			args, err = t.setLong(arg[2:], args[1:])
		case len(arg) > 1 && arg[0] == '-':
			args, err = t.setShorts(arg[1:], args[1:])
		case anywhere:
			operands, args = append(operands, arg), args[1:]
		default:
			return args, nil
		}
	}
	return operands, err
}

func (t Table) setLong(word string, rest []string) ([]string, error) {
	name, value, hasValue := strings.Cut(word, "=")
	option, err := t.findLong(name)
	switch {
	case err != nil:
		return nil, err
	case hasValue && !option.TakesValue():
		return nil, fmt.Errorf("option '--%s' doesn't allow an argument", option.Name())
	case !hasValue && option.NeedsValue() && len(rest) == 0:
		return nil, fmt.Errorf("option '--%s' requires an argument", option.Name())
	case !hasValue && option.NeedsValue():
		value, rest = rest[0], rest[1:]
	}
	return rest, option.set(value)
}

func (t Table) findLong(prefix string) (Option, error) {
	var found Table
	var all, candidates []string
	for _, option := range t {
		longs := slices.DeleteFunc(option.spellings(), func(name string) bool { return len(name) == 1 })
		if slices.Contains(longs, prefix) {
			return option, nil
		}
		if i := slices.IndexFunc(longs, func(name string) bool { return strings.HasPrefix(name, prefix) }); i >= 0 && prefix != "" {
			found, candidates = append(found, option), append(candidates, "'--"+longs[i]+"'")
		}
		all = append(all, longs...)
	}
	switch len(found) {
	case 0:
		return Option{}, fmt.Errorf("unrecognized option '--%s'%s", prefix, suggest.Hint(prefix, all))
	case 1:
		return found[0], nil
	}
	return Option{}, fmt.Errorf("option '--%s' is ambiguous; possibilities: %s", prefix, strings.Join(candidates, " "))
}

func (t Table) setShorts(letters string, rest []string) ([]string, error) {
	for letters != "" {
		letter, value := letters[:1], ""
		i := slices.IndexFunc(t, func(option Option) bool { return slices.Contains(option.spellings(), letter) })
		letters = letters[1:]
		switch {
		case i < 0:
			return nil, fmt.Errorf("invalid option -- %q", letter)
		case t[i].TakesValue() && letters != "":
			value, letters = letters, ""
		case t[i].NeedsValue() && len(rest) == 0:
			return nil, fmt.Errorf("option requires an argument -- '%s'", letter)
		case t[i].NeedsValue():
			value, rest = rest[0], rest[1:]
		}
		if err := t[i].set(value); err != nil {
			return nil, err
		}
	}
	return rest, nil
}

func (o Option) set(value string) error {
	if err := o.Set(value); err != nil {
		return fmt.Errorf("%s: %w", Dashed(o.Name()), err)
	}
	return nil
}

// Dashed returns an option's name as it is typed.
func Dashed(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

// Summary lists the main spellings of the options, for help.
func (t Table) Summary() string {
	var text strings.Builder
	width := 0
	for _, option := range t {
		item := Dashed(option.Name())
		if i := slices.IndexFunc(option.spellings(), func(name string) bool { return len(name) == 1 }); i > 0 {
			item = Dashed(option.spellings()[i]) + "|" + item
		}
		if width+len(item) > summaryWidth {
			text.WriteString("\n")
			width = 0
		}
		text.WriteString("  " + item)
		width += len(item) + 2
	}
	return text.String()
}

const summaryWidth = 98

// Text returns a Set that stores the value.
func Text(into *string) func(string) error {
	return func(value string) error { *into = value; return nil }
}

// To returns a Set that stores a constant.
func To[T any](into *T, constant T) func(string) error {
	return func(string) error { *into = constant; return nil }
}

// On returns a Set that turns a switch on.
func On(into *bool) func(string) error { return To(into, true) }

// Parsed returns a Set that stores what parse makes of the value.
func Parsed[T any](into *T, parse func(string) (T, error)) func(string) error {
	return func(value string) (err error) {
		*into, err = parse(value)
		return err
	}
}

// List returns a Set that adds the items of a list with commas.
func List(into *[]string) func(string) error {
	return func(value string) error { *into = append(*into, Items(value)...); return nil }
}

// Items returns the items of a list with commas, without space around them, and without empty ones.
func Items(list string) (items []string) {
	for item := range strings.SplitSeq(list, ",") {
		if item := strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Ignore is the Set of an option that asks for what happens anyway.
func Ignore(string) error { return nil }

// Refuse returns a Set that fails, and says why.
func Refuse(reason string) func(string) error {
	return func(string) error { return fmt.Errorf("not supported: %s", reason) }
}
