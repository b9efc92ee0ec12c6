package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"
)

// flagForm is how a flag's texts become YAML.
type flagForm int

const (
	noFlag     flagForm = iota
	oneValue            // a scalar; the last one given wins
	onOff               // as oneValue, and true if given alone
	manyValues          // a list
	pairs               // a mapping, from KEY=VALUE; the last one given for a key wins
	axes                // a mapping of lists, from KEY=A,B
)

// keyFlag is a pflag.Value that keeps the texts given to it.
type keyFlag struct {
	name      string
	shorthand string
	key       string
	form      flagForm
	prefix    string // of each text: --gpu 1 is --resource gpu=1
	texts     []string
}

// keyFlags are flags that stand for keys of a file. Each is turned into the YAML
// of its key, so that one reader serves both.
type keyFlags []*keyFlag

func (k *keyFlags) bind(set *pflag.FlagSet, flag keyFlag, help string) *pflag.Flag {
	*k = append(*k, &flag)
	bound := set.VarPF(&flag, flag.name, flag.shorthand, help)
	if flag.form == onOff {
		bound.NoOptDefVal = "true"
	}
	return bound
}

// fields returns the flags that were given, as if they stood in src.
func (k keyFlags) fields(src *source) fields {
	var given fields
	for _, flag := range k {
		if len(flag.texts) > 0 {
			given = append(given, value{src: src, node: flag.node(), key: flag.key, flag: "--" + flag.name})
		}
	}
	return given
}

func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }

func (f *keyFlag) Set(text string) error {
	text = f.prefix + text
	if (f.form == pairs || f.form == axes) && strings.Index(text, "=") < 1 {
		return errors.New("write NAME=VALUE")
	}
	if _, values, _ := strings.Cut(text, "="); f.form == axes {
		if _, err := splitValues(values); err != nil {
			return err
		}
	}
	if f.key == "env" {
		var err error
		text, err = extendEarlier(text, f.texts)
		if err != nil {
			return err
		}
	}
	f.texts = append(f.texts, text)
	return nil
}

func (f *keyFlag) String() string {
	if len(f.texts) > 0 {
		return strings.TrimPrefix(f.texts[len(f.texts)-1], f.prefix)
	}
	return ""
}

func (f *keyFlag) Type() string {
	if f.form == onOff {
		return "bool"
	}
	return "string"
}

func (f *keyFlag) node() *yaml.Node {
	switch f.form {
	case manyValues:
		return listNode(f.texts)
	case pairs, axes:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for i, text := range f.texts {
			key, rest, _ := strings.Cut(text, "=")
			if f.form == axes {
				values, _ := splitValues(rest) // Set has checked it
				mapping.Content = append(mapping.Content, textNode(key), listNode(values))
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

func listNode(texts []string) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, text := range texts {
		list.Content = append(list.Content, textNode(text))
	}
	return list
}
