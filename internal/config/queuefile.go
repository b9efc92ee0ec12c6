package config

import (
	"bytes"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/compat/yarn"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// Queues is a tree of queues as a file gives it.
type Queues struct {
	Tree     *queue.Tree
	Warnings []string // those that hold on any cluster
	// WarningsFor returns where the file does not fit a partition that holds total.
	WarningsFor func(partition string, total resource.Vector) []string
}

func queuesOf(tree *queue.Tree, warnings []string) Queues {
	return Queues{tree, append(warnings, tree.Warnings()...), tree.WarningsFor}
}

// queueTreeKeys stand at the top of a server file, or of its queue_file.
var queueTreeKeys = []string{"queues", "queue_mappings", "queue_mappings_override", "max_running_jobs_per_user"}

var (
	queueFileKeys    = newKeySet(queueTreeKeys...)
	queueMappingKeys = newKeySet("user", "group", "queue")
)

// LoadQueues reads the queues of a capacity-scheduler.xml, a queue file, a server
// file or a scenario.
func LoadQueues(path string) (Queues, error) {
	return loadQueues(path, scenarioKeys)
}

// loadQueues reads a file that is XML, a list of queues, or a mapping with the given keys.
func loadQueues(path string, keys keySet) (Queues, error) {
	text, err := textfile.Read(path, MaxFileBytes)
	if err != nil {
		return Queues{}, err
	}
	if isXML(path, text) {
		file, err := yarn.Parse(path, text)
		if err != nil {
			return Queues{}, err
		}
		return Queues{file.Tree, file.Warnings, file.WarningsFor}, nil
	}
	src := newSource(path, MaxFileBytes)
	root, err := src.parse(text)
	if err != nil {
		return Queues{}, err
	}
	root.key = "queues"
	top := fields{root}
	if root.node.Kind == yaml.MappingNode {
		top = root.fields(keys)
	}
	if len(top) == 0 && src.failures == 0 {
		src.failf(0, "there are no queues")
	}
	queues := readQueues(top)
	readServer(slices.DeleteFunc(top, func(field value) bool {
		return field.key == "queue_file" || slices.Contains(queueTreeKeys, field.key)
	}))
	return queues, src.err()
}

func isXML(path string, text []byte) bool {
	return strings.EqualFold(filepath.Ext(path), ".xml") || bytes.HasPrefix(bytes.TrimSpace(text), []byte("<"))
}

// readQueues reads the queues that the top of a file holds or points to.
func readQueues(top fields) Queues {
	unset := queuesOf(queue.Default(), nil)
	file, hasFile := top.get("queue_file")
	list, hasList := top.get("queues")
	for _, field := range top {
		switch {
		case !slices.Contains(queueTreeKeys, field.key):
		case hasFile:
			field.failf("%s cannot stand beside queue_file, on line %d: move it into that file", field.key, file.line)
		case !hasList:
			field.failf("%s needs queues beside it", field.key)
		}
	}
	if hasFile {
		path := file.file()
		if path == "" {
			return unset
		}
		queues, err := loadQueues(path, queueFileKeys)
		file.fail(err)
		if err != nil {
			return unset
		}
		return queues
	}
	if !hasList {
		return unset
	}
	failures := list.src.failures
	var r queueReader
	root, options := r.root(list), readQueueOptions(top)
	if list.src.failures > failures {
		return unset
	}
	tree, err := queue.New(root, options)
	if err != nil {
		list.src.record(list.line, err.Error())
		return unset
	}
	return queuesOf(tree, r.warnings)
}

func readQueueOptions(top fields) (options queue.Options) {
	for _, field := range top {
		switch field.key {
		case "queue_mappings":
			for _, item := range field.list() {
				options.Mappings = append(options.Mappings, readQueueMapping(item))
			}
		case "queue_rules":
			options.Rules = parsed(field, parseQueueRules)
		case "queue_mappings_override":
			options.MappingsOverride = field.boolean()
		case "max_running_jobs_per_user":
			options.MaxRunningJobs = map[string]int{}
			if field.node.Kind != yaml.MappingNode {
				options.MaxRunningJobs[queue.Anyone] = field.countOrNone(math.MaxInt32)
				continue
			}
			for _, user := range field.entries() {
				options.MaxRunningJobs[user.key] = user.countOrNone(math.MaxInt32)
			}
		}
	}
	return options
}

// QueueRules names the ways to divide a tree, so that a scenario can hold one that was read from XML.
var QueueRules = []string{queue.Native: "allot", queue.LegacyYARN: "yarn-legacy", queue.VectorYARN: "yarn"}

func parseQueueRules(text string) (queue.Rules, error) {
	at := slices.Index(QueueRules, strings.ToLower(text))
	if at < 0 {
		return 0, fmt.Errorf("%q is none of %s", text, strings.Join(QueueRules, ", "))
	}
	return queue.Rules(at), nil
}

func readQueueMapping(v value) queue.Mapping {
	m := queue.Mapping{Where: v.where()}
	for _, field := range v.fields(queueMappingKeys) {
		switch field.key {
		case "user":
			m.User = field.word()
		case "group":
			m.Group = strings.TrimPrefix(field.word(), "@")
		case "queue":
			m.Queue = field.word()
		}
	}
	return m
}
