package config

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/compat/yarn"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// Queues is a tree of queues as a file gives it.
type Queues struct {
	Tree     *queue.Tree
	Warnings []string // the warnings that hold on any cluster
	// WarningsFor returns warnings about where the file does not fit a partition with the given total.
	WarningsFor func(partition string, total resource.Vector) []string
}

func queuesOf(tree *queue.Tree, warnings []string) Queues {
	return Queues{tree, append(warnings, tree.Warnings()...), tree.WarningsFor}
}

// queueTreeKeys stand at the top of a server file, or of its queue_file.
var queueTreeKeys = []string{"queues", "queue_mappings", "queue_mappings_override", "max_running_jobs_per_user"}

// LoadQueues reads the queues of a capacity-scheduler.xml, a queue file, a server
// file or a scenario.
func LoadQueues(path string) (Queues, error) {
	return loadQueues(path, ScenarioKeys)
}

// loadQueues reads a file that is XML, a list of queues, or a mapping with the given keys.
func loadQueues(path string, keys yamlkeys.KeySet) (Queues, error) {
	text, err := textfile.Read(path, yamlkeys.MaxFileBytes)
	if err != nil {
		return Queues{}, err
	}
	if IsXML(path, text) {
		file, err := yarn.Parse(path, text)
		if err != nil {
			return Queues{}, err
		}
		return Queues{file.Tree, file.Warnings, file.WarningsFor}, nil
	}
	src := yamlkeys.NewSource(path, yamlkeys.MaxFileBytes)
	root, err := src.Parse(text)
	if err != nil {
		return Queues{}, err
	}
	root.Key = "queues"
	top := yamlkeys.Fields{root}
	if root.Node.Kind == yaml.MappingNode {
		top = root.Fields(keys)
	}
	if len(top) == 0 && src.Failures == 0 {
		src.Failf(0, "there are no queues")
	}
	queues := readQueues(top)
	ReadServer(slices.DeleteFunc(top, func(field yamlkeys.Value) bool {
		return field.Key == "queue_file" || slices.Contains(queueTreeKeys, field.Key)
	}))
	return queues, src.Err()
}

// IsXML reports whether a file is XML, by its extension or its first character.
func IsXML(path string, text []byte) bool {
	return strings.EqualFold(filepath.Ext(path), ".xml") || bytes.HasPrefix(bytes.TrimSpace(text), []byte("<"))
}

// readQueues reads the queues that the top of a file holds or points to.
func readQueues(top yamlkeys.Fields) Queues {
	unset := queuesOf(queue.Default(), nil)
	file, hasFile := top.Get("queue_file")
	list, hasList := top.Get("queues")
	for _, field := range top {
		switch {
		case !slices.Contains(queueTreeKeys, field.Key):
		case hasFile:
			field.Failf("%s cannot stand beside queue_file, on line %d: move it into that file", field.Key, file.Line)
		case !hasList:
			field.Failf("%s needs queues beside it", field.Key)
		}
	}
	if hasFile {
		path := file.File()
		if path == "" {
			return unset
		}
		queues, err := loadQueues(path, yamlkeys.NewKeySet(queueTreeKeys...))
		file.Fail(err)
		if err != nil {
			return unset
		}
		return queues
	}
	if !hasList {
		return unset
	}
	failures := list.Source.Failures
	var r queueReader
	root, options := r.root(list), readQueueOptions(top)
	if list.Source.Failures > failures {
		return unset
	}
	tree, err := queue.New(root, options)
	if err != nil {
		list.Source.Record(list.Line, err.Error())
		return unset
	}
	return queuesOf(tree, r.warnings)
}

func readQueueOptions(top yamlkeys.Fields) (options queue.Options) {
	yamlkeys.Table{
		{Name: "queue_mappings", Read: func(v yamlkeys.Value) { options.Mappings = yamlkeys.Each(v.List(), readQueueMapping) }},
		yamlkeys.Parsed("queue_rules", &options.Rules, parseQueueRules),
		yamlkeys.Into("queue_mappings_override", &options.MappingsOverride, yamlkeys.Value.Boolean),
		yamlkeys.Into("max_running_jobs_per_user", &options.MaxRunningJobs, readJobLimitsByUser),
	}.Read(top)
	return options
}

// readJobLimitsByUser reads one limit for every user, or a mapping from users to their limits.
func readJobLimitsByUser(v yamlkeys.Value) map[string]int {
	if v.Node.Kind != yaml.MappingNode {
		return map[string]int{queue.Anyone: readJobLimit(v)}
	}
	return yamlkeys.Map(v, readJobLimit)
}

// QueueRules holds the values of a scenario's key queue_rules, indexed by queue.Rules. The key says how
// a tree is divided, so that a scenario can hold a tree that was read from YARN's XML.
var QueueRules = []string{queue.Native: "allot", queue.LegacyYARN: "yarn-legacy", queue.VectorYARN: "yarn"}

func parseQueueRules(text string) (queue.Rules, error) {
	at, err := oneOf(QueueRules, text)
	return queue.Rules(at), err
}

func parseFallback(text string) (queue.Fallback, error) {
	at, err := oneOf(queue.Fallbacks, text)
	return queue.Fallback(at), err
}

// oneOf returns the position of text among some words.
func oneOf(words []string, text string) (int, error) {
	at := slices.Index(words, strings.ToLower(text))
	if at < 0 {
		return 0, fmt.Errorf("%q is none of %s", text, strings.Join(words, ", "))
	}
	return at, nil
}

func readQueueMapping(v yamlkeys.Value) queue.Mapping {
	m := queue.Mapping{Where: v.Where()}
	table := yamlkeys.Table{
		yamlkeys.Into("user", &m.User, yamlkeys.Value.Word),
		{Name: "group", Read: func(v yamlkeys.Value) { m.Group = strings.TrimPrefix(v.Word(), "@") }},
		yamlkeys.Into("job", &m.JobName, yamlkeys.Value.Verbatim),
		yamlkeys.Into("queue", &m.Queue, yamlkeys.Value.Word),
		yamlkeys.Into("default", &m.Default, yamlkeys.Value.Word),
		yamlkeys.Into("refuse", &m.Refuse, yamlkeys.Value.Boolean),
		{Name: "create", Read: func(v yamlkeys.Value) { m.NoCreate = !v.Boolean() }},
		yamlkeys.Parsed("otherwise", &m.Otherwise, parseFallback),
	}
	table.Read(v.Fields(table.Keys()))
	return m
}
