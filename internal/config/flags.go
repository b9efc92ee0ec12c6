package config

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"
)

// JobFlags is what a command line says about a job. Each flag is turned into
// the YAML of its key, so that one reader serves both.
type JobFlags struct {
	Command []string  // if set, the command of every stage
	Stdin   io.Reader // what the path - reads

	flags []*jobFlag
}

// flagForm is how a flag's texts become YAML.
type flagForm int

const (
	noFlag     flagForm = iota
	oneValue            // a scalar; the last one given wins
	onOff               // as oneValue, and true if given alone
	manyValues          // a list
	pairs               // a mapping, from KEY=VALUE; the last one given for a key wins
	axes                // a mapping of lists, from KEY=A,B
	unavailable
)

// jobFlag is a pflag.Value that keeps the texts given to it.
type jobFlag struct {
	name   string
	key    string
	form   flagForm
	prefix string // of each text: --gpu 1 is --resource gpu=1
	texts  []string
}

// BindJobFlags adds a flag to set for each key of a job file.
func BindJobFlags(set *pflag.FlagSet) *JobFlags {
	f := &JobFlags{}
	bind := func(flag *jobFlag, shorthand, help string) *pflag.Flag {
		f.flags = append(f.flags, flag)
		return set.VarPF(flag, flag.name, shorthand, help)
	}
	gpu := bind(&jobFlag{name: "gpu", key: "resources", form: pairs, prefix: "gpu="}, "G",
		"the `amount` of GPU for each task: a fraction of one, such as 0.25 or 1/3, or a whole number")
	set.VarPF(gpu.Value, "gpus", "", "the same as --gpu").Hidden = true
	bind(&jobFlag{name: "cpus", key: "resources", form: pairs, prefix: "cpus="}, "", "the `amount` of CPUs for each task (default 1)")
	bind(&jobFlag{name: "memory", key: "resources", form: pairs, prefix: "memory="}, "", "the `size` of memory for each task, such as 4Gi")
	bind(&jobFlag{name: "resource", key: "resources", form: pairs}, "", "another device for each task, as `NAME=AMOUNT`")
	for _, key := range jobKeys {
		if key.form == noFlag {
			continue
		}
		flag := bind(&jobFlag{name: flagName(key.name), key: key.name, form: key.form}, "", key.help)
		if key.form == onOff {
			flag.NoOptDefVal = "true"
		}
	}
	for _, key := range unavailableKeys {
		flag := bind(&jobFlag{name: flagName(key), form: unavailable}, "", "")
		flag.Hidden, flag.NoOptDefVal = true, "true"
	}
	return f
}

func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }

func (f *jobFlag) Set(text string) error {
	text = f.prefix + text
	if (f.form == pairs || f.form == axes) && strings.Index(text, "=") < 1 {
		return errors.New("write NAME=VALUE")
	}
	f.texts = append(f.texts, text)
	return nil
}

func (f *jobFlag) String() string {
	if len(f.texts) > 0 {
		return strings.TrimPrefix(f.texts[len(f.texts)-1], f.prefix)
	}
	return ""
}

func (f *jobFlag) Type() string {
	if f.form == onOff {
		return "bool"
	}
	return "string"
}

// fields returns the flags that were given, as if they stood in src.
func (f *JobFlags) fields(src *source) fields {
	var given fields
	if len(f.Command) > 0 {
		given = append(given, value{src: src, node: listNode(f.Command), key: "command", flag: "the command"})
	}
	for _, flag := range f.flags {
		if len(flag.texts) == 0 {
			continue
		}
		if flag.form == unavailable {
			src.record(0, "--"+flag.name+" "+notAvailable)
			continue
		}
		given = append(given, value{src: src, node: flag.node(), key: flag.key, flag: "--" + flag.name})
	}
	return given
}

func (f *jobFlag) node() *yaml.Node {
	switch f.form {
	case manyValues:
		return listNode(f.texts)
	case pairs, axes:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for i, text := range f.texts {
			key, rest, _ := strings.Cut(text, "=")
			if f.form == axes {
				mapping.Content = append(mapping.Content, textNode(key), listNode(splitValues(rest)))
			} else if !slices.ContainsFunc(f.texts[i+1:], func(later string) bool { return strings.HasPrefix(later, key+"=") }) {
				mapping.Content = append(mapping.Content, textNode(key), textNode(rest))
			}
		}
		return mapping
	default:
		return textNode(f.String())
	}
}

func splitValues(text string) []string {
	var values []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			values = append(values, item)
		}
	}
	return values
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
