package yamlkeys

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"
)

// Form is how a flag's texts become YAML.
type Form int

// The forms. NoFlag is for a key that has no flag.
const (
	NoFlag     Form = iota
	OneValue        // a scalar; the last one given wins
	OnOff           // as OneValue, and true if given alone
	ManyValues      // a list
	Pairs           // a mapping, from KEY=VALUE; the last one given for a key wins
	Axes            // a mapping of lists, from KEY=A,B
)

// Flag is a pflag.Value that keeps the texts given to it.
type Flag struct {
	Name      string
	Shorthand string
	Key       string
	Form      Form
	Prefix    string // put before each text: --gpu 1 is --resource gpu=1

	// Split divides the values of a key, in the form Axes.
	Split func(text string) ([]string, error)
	// Extend, if set, returns what a text means after those given earlier.
	Extend func(text string, earlier []string) (string, error)

	texts []string
}

// Flags are flags that stand for keys of a file. Each is turned into the YAML
// of its key, so that one reader serves both.
type Flags []*Flag

// Bind adds a flag to k and to set.
func (k *Flags) Bind(set *pflag.FlagSet, flag Flag, help string) *pflag.Flag {
	*k = append(*k, &flag)
	bound := set.VarPF(&flag, flag.Name, flag.Shorthand, help)
	if flag.Form == OnOff {
		bound.NoOptDefVal = "true"
	}
	return bound
}

// Fields returns the flags that were given, as if they stood in src.
func (k Flags) Fields(src *Source) Fields {
	var given Fields
	for _, flag := range k {
		if len(flag.texts) > 0 {
			given = append(given, Value{Source: src, Node: flag.node(), Key: flag.Key, Flag: "--" + flag.Name})
		}
	}
	return given
}

// Set checks a text from the command line, and keeps it.
func (f *Flag) Set(text string) error {
	text = f.Prefix + text
	if (f.Form == Pairs || f.Form == Axes) && strings.Index(text, "=") < 1 {
		return errors.New("write NAME=VALUE")
	}
	if _, values, _ := strings.Cut(text, "="); f.Form == Axes {
		if _, err := f.Split(values); err != nil {
			return err
		}
	}
	if f.Extend != nil {
		var err error
		text, err = f.Extend(text, f.texts)
		if err != nil {
			return err
		}
	}
	f.texts = append(f.texts, text)
	return nil
}

func (f *Flag) String() string {
	if len(f.texts) > 0 {
		return strings.TrimPrefix(f.texts[len(f.texts)-1], f.Prefix)
	}
	return ""
}

// Type implements pflag.Value.
func (f *Flag) Type() string {
	if f.Form == OnOff {
		return "bool"
	}
	return "string"
}

func (f *Flag) node() *yaml.Node {
	switch f.Form {
	case ManyValues:
		return ListNode(f.texts)
	case Pairs, Axes:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for i, text := range f.texts {
			key, rest, _ := strings.Cut(text, "=")
			if f.Form == Axes {
				values, _ := f.Split(rest) // Set has checked it
				mapping.Content = append(mapping.Content, textNode(key), ListNode(values))
			} else if !slices.ContainsFunc(f.texts[i+1:], func(later string) bool { return strings.HasPrefix(later, key+"=") }) {
				mapping.Content = append(mapping.Content, textNode(key), textNode(rest))
			}
		}
		return mapping
	default:
		return textNode(f.String())
	}
}

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
}

// ListNode returns a YAML list of texts.
func ListNode(texts []string) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: Each(texts, textNode)}
}
