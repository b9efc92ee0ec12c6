package jobfile

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/convert"
)

// Write returns a job file that Load reads as spec, with only the keys that differ from their defaults.
// Lines and rows stand in the file itself.
func Write(spec *job.Spec) ([]byte, error) {
	top := writeKeys(spec, &job.Spec{}, func(key jobKey) func(*job.Spec) *yaml.Node { return key.writeJob })
	long := longLists{}
	stages := yamlkeys.Each(spec.Stages, long.writeStage)
	if len(stages) == 1 && fitsAtTop(stages[0]) {
		top.Content = append(top.Content, stages[0].Content...)
	} else {
		put(top, "stages", &yaml.Node{Kind: yaml.SequenceNode, Content: stages})
	}
	return long.dump(top)
}

// rowsAtOnce is how many lines or rows the library is given together. It takes 200 times their size in memory.
const rowsAtOnce = 256

// longLists has the whole sweep for each list of lines or rows, whose node holds only the first of them.
type longLists map[*yaml.Node]job.Sweep

func (l longLists) writeStage(stage job.Stage) *yaml.Node {
	whole := stage.Sweep
	stage.Sweep = someRows(whole, 0, 1)
	mapping := writeStage(stage)
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == "each_line" || pair[0].Value == "each_row" {
			l[pair[1]] = whole
		}
	}
	return mapping
}

// someRows returns a sweep with at most n of its lines or rows, from one on.
func someRows(s job.Sweep, from, n int) job.Sweep {
	some := func(all []string) []string { return all[min(from, len(all)):min(from+n, len(all))] }
	s.Lines = some(s.Lines)
	s.Columns = yamlkeys.Each(s.Columns, func(c job.Axis) job.Axis { return job.Axis{Name: c.Name, Values: some(c.Values)} })
	return s
}

// dump returns the text of a mapping.
func (l longLists) dump(node *yaml.Node) (out []byte, err error) {
	for pair := range slices.Chunk(node.Content, 2) {
		var entry []byte
		switch sweep, long := l[pair[1]]; {
		case long:
			entry, err = dumpRows(pair[0].Value, sweep)
		case pair[1].Kind == yaml.SequenceNode && pair[1].Style != yaml.FlowStyle:
			entry, err = l.dumpMappings(pair[0].Value, pair[1].Content)
		default:
			entry, err = dumpWhole(&yaml.Node{Kind: yaml.MappingNode, Content: pair})
		}
		if err != nil {
			return nil, err
		}
		out = append(out, entry...)
	}
	return out, nil
}

// dumpMappings returns a key with its list of stages or roles.
func (l longLists) dumpMappings(key string, items []*yaml.Node) ([]byte, error) {
	out := []byte(key + ":\n")
	for _, item := range items {
		lines, err := l.dump(item)
		if err != nil {
			return nil, err
		}
		margin := "- "
		for line := range bytes.Lines(lines) {
			out, margin = append(append(out, margin...), line...), "  "
		}
	}
	return out, nil
}

// dumpRows returns a key with its sweep's lines or rows.
func dumpRows(key string, sweep job.Sweep) ([]byte, error) {
	out, write := []byte(key+":\n"), jobKeysByName[key].writeStage
	for from := 0; ; from += rowsAtOnce {
		rows := write(&job.Stage{Sweep: someRows(sweep, from, rowsAtOnce)})
		if len(rows.Content) == 0 {
			return out, nil
		}
		lines, err := dumpWhole(rows)
		if err != nil {
			return nil, err
		}
		out = append(out, lines...)
	}
}

func dumpWhole(node *yaml.Node) ([]byte, error) {
	return yaml.Dump(node, yaml.WithIndent(2), yaml.WithLineWidth(-1), yaml.WithUnicode(true))
}

// Expressible reports whether Write says all that a job does, apart from what `run` adds. It does not if
// the job was submitted in another way, with settings that have no key.
func Expressible(whole *job.Spec) bool {
	spec := withOneRow(whole)
	file, err := Write(spec)
	if err != nil {
		return false
	}
	read, err := (&Reader{Grammar: FileGrammar}).parse("", file, &Flags{})
	if err != nil {
		return false
	}
	read.Environ, read.Dir, read.Umask, read.ProcessLimits, read.Snapshot = spec.Environ, spec.Dir, spec.Umask, spec.ProcessLimits, spec.Snapshot
	read.Completes, read.Stages[0].Piped = spec.Completes, spec.Stages[0].Piped
	return proto.Equal(convert.SpecToAPI(read), convert.SpecToAPI(spec))
}

// withOneRow returns spec with only the first of any lines or rows, since there can be millions.
func withOneRow(spec *job.Spec) *job.Spec {
	short := *spec
	short.Stages = yamlkeys.Each(spec.Stages, func(s job.Stage) job.Stage {
		s.Sweep = someRows(s.Sweep, 0, 1)
		s.Sweep.Only = job.Array{}
		return s
	})
	return &short
}

// writeKeys returns a mapping of the keys whose writers give something else for value than for unset.
func writeKeys[T any](value, unset *T, writerOf func(jobKey) func(*T) *yaml.Node) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range jobKeys {
		if write := writerOf(key); write != nil {
			if node := write(value); !reflect.DeepEqual(node, write(unset)) {
				put(mapping, key.name, node)
			}
		}
	}
	return mapping
}

func writeStage(stage job.Stage) *yaml.Node {
	writerOf := func(key jobKey) func(*job.Stage) *yaml.Node { return key.writeStage }
	return writeKeys(&stage, new(job.NewStage(DefaultStageName)), writerOf)
}

// fitsAtTop reports whether none of a stage's keys would be taken for the job's at the top of a file.
func fitsAtTop(stage *yaml.Node) bool {
	for pair := range slices.Chunk(stage.Content, 2) {
		if jobKeysByName[pair[0].Value].job != nil {
			return false
		}
	}
	return true
}

func put(mapping *yaml.Node, key string, value *yaml.Node) {
	mapping.Content = append(mapping.Content, text(key), value)
}

// text returns a scalar that is read back as value. The library adds the quotes that YAML's syntax needs.
func text(value string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: value}
	hidden := func(r rune) bool { return !unicode.IsPrint(r) }
	if utf8.ValidString(value) && (yamlkeys.IsBlank(node) || yamlkeys.IsNull(node) || value == "<<" || strings.ContainsFunc(value, hidden)) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func number[N ~int | ~int32 | ~int64](n N) *yaml.Node { return text(strconv.FormatInt(int64(n), 10)) }

func boolean(b bool) *yaml.Node { return text(strconv.FormatBool(b)) }

// optional writes a number that may be unset.
func optional(n *int32) *yaml.Node {
	if n == nil {
		return nil
	}
	return number(*n)
}

// choice writes the word that stands for value.
func choice[T comparable](words map[string]T, value T) *yaml.Node {
	for word, meaning := range words {
		if meaning == value {
			return text(word)
		}
	}
	return nil
}

// list writes items on one line.
func list[T any](items []T, write func(T) *yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle, Content: yamlkeys.Each(items, write)}
}

// longList writes items on a line each.
func longList[T any](items []T, write func(T) *yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: yamlkeys.Each(items, write)}
}

func shortMapping() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle} }

func pairs(texts map[string]string) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		put(mapping, key, text(texts[key]))
	}
	return mapping
}

func writeEnv(s *job.Stage) *yaml.Node {
	mapping := pairs(s.Env)
	for _, name := range s.UnsetEnv {
		put(mapping, name, &yaml.Node{Kind: yaml.ScalarNode, Value: "null"})
	}
	return mapping
}

func writeRequest(request resource.Request) *yaml.Node {
	mapping := shortMapping()
	if request.NamesCPUs() {
		put(mapping, string(resource.CPUs), text(request.CPUs.String()))
	}
	if request.Memory > 0 {
		put(mapping, string(resource.Memory), text(request.Memory.String()))
	}
	for _, device := range request.Devices {
		put(mapping, string(device.Name), text(device.Amount.String()))
	}
	if request.GPUMemory > 0 {
		put(mapping, GPUMemoryKey, text(request.GPUMemory.String()))
	}
	return mapping
}

func writeRole(role job.Role) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	put(mapping, "name", text(role.Name))
	put(mapping, "command", list(role.Command, text))
	put(mapping, "tasks", number(role.Tasks))
	if role.Elastic() {
		put(mapping, "min_tasks", number(role.Least()))
	}
	put(mapping, "resources", writeRequest(role.Resources))
	if role.Leader {
		put(mapping, "leader", boolean(true))
	}
	if role.RestartAlone {
		put(mapping, "restart", choice(restartWords, true))
	}
	return mapping
}

func writeMatrix(s *job.Stage) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, axis := range s.Sweep.Matrix {
		put(mapping, axis.Name, list(axis.Values, text))
	}
	return mapping
}

func writeRows(s *job.Stage) *yaml.Node {
	rows := &yaml.Node{Kind: yaml.SequenceNode}
	for _, column := range s.Sweep.Columns {
		for i, value := range column.Values {
			if i == len(rows.Content) {
				rows.Content = append(rows.Content, shortMapping())
			}
			put(rows.Content[i], column.Name, text(value))
		}
	}
	return rows
}

// writeRetries writes a zero that was chosen, since it differs from none.
func writeRetries(s *job.Stage) *yaml.Node {
	if s.Retries == 0 && !s.ChoseNoRetries {
		return nil
	}
	return number(s.Retries)
}

func writeNotify(s *job.Spec) *yaml.Node {
	wanted := map[string]bool{"start": s.Notify.Start, "end": s.Notify.End, "failure": s.Notify.Failure}
	return list(slices.DeleteFunc(slices.Sorted(maps.Keys(wanted)), func(word string) bool { return !wanted[word] }), text)
}
