package config

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/model/job"
)

// Never is a time that does not come.
const Never time.Duration = math.MaxInt64

// Scenario is a cluster and the jobs that are submitted to it. Its times count
// from the start of the simulation.
type Scenario struct {
	Server

	Nodes []ScenarioNode
	Jobs  []ScenarioJob
	Until time.Duration // or Never
}

var scenarioKeys = serverKeys.with("nodes", "jobs", "until", "queue_rules")

// ScenarioFlags is what a command line says about a scenario.
type ScenarioFlags struct {
	Stdin io.Reader // what the path - reads

	settings, nodes keyFlags
}

// BindScenarioFlags adds the flags that override a scenario's settings, or add nodes to it.
func BindScenarioFlags(set *pflag.FlagSet) *ScenarioFlags {
	f := &ScenarioFlags{}
	f.settings.bind(set, keyFlag{name: "placement", key: "placement", form: oneValue}, "place by this `policy`: pack or round-robin")
	f.settings.bind(set, keyFlag{name: "hold-after", key: "hold_after", form: oneValue},
		"hold devices for a request that has been blocked for this `time`, or never")
	f.settings.bind(set, keyFlag{name: "until", key: "until", form: oneValue}, "stop at this `time`")
	f.nodes.bind(set, keyFlag{name: "nodes", key: "count", form: oneValue}, "add this `number` of nodes, each as --declare says")
	f.nodes.bind(set, keyFlag{name: "declare", key: "resources", form: pairs},
		"what each added node has, as `NAME=VALUE`: gpu=8, cpus=64, memory=512Gi")
	return f
}

// LoadScenario makes one scenario of at most one scenario file, any number of
// traces and folders of traces, and flags, which may be nil.
func LoadScenario(paths []string, flags *ScenarioFlags) (*Scenario, error) {
	if flags == nil {
		flags = &ScenarioFlags{}
	}
	var inputs []input
	for _, path := range paths {
		found, err := readInputs(path, flags.Stdin)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, found...)
	}
	return parseScenario(inputs, flags)
}

// input is a scenario file or a trace.
type input struct {
	path   string
	text   []byte
	format *traceFormat // nil for a scenario file
}

func newInput(path string, text []byte) (input, error) {
	format, err := recogniseTrace(text)
	if err != nil && strings.EqualFold(filepath.Ext(path), traceExtension) {
		return input{}, fmt.Errorf("%s: %w", path, err)
	}
	return input{path, text, format}, nil
}

func readInputs(path string, stdin io.Reader) ([]input, error) {
	var text []byte
	var err error
	if path == stdinPath && stdin != nil {
		path = stdinName
		text, err = textfile.Decode(stdin, path, MaxScenarioBytes)
	} else if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		return readTraceFolder(path)
	} else {
		text, err = textfile.Read(path, MaxScenarioBytes)
	}
	if err != nil {
		return nil, err
	}
	in, err := newInput(path, text)
	return []input{in}, err
}

func readTraceFolder(folder string) ([]input, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var inputs []input
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || strings.HasPrefix(name, ".") || !strings.EqualFold(filepath.Ext(name), traceExtension) {
			continue
		}
		found, err := readInputs(filepath.Join(folder, name), nil)
		if err != nil {
			return nil, err
		}
		format := found[0].format
		if format.alternatives && slices.ContainsFunc(inputs, func(in input) bool { return in.format == format }) {
			return nil, fmt.Errorf("%s holds more than one %s, and they are alternatives: name one node list and one pod list", folder, format.name)
		}
		inputs = append(inputs, found...)
	}
	if len(inputs) == 0 {
		return nil, fmt.Errorf("%s holds no %s files", folder, traceExtension)
	}
	return inputs, nil
}

func parseScenario(inputs []input, flags *ScenarioFlags) (*Scenario, error) {
	var file input
	var traces []input
	for _, in := range inputs {
		switch {
		case in.format != nil:
			traces = append(traces, in)
		case file.path != "":
			return nil, fmt.Errorf("%s and %s are both scenario files: give one, and the other with --with to compare them", file.path, in.path)
		default:
			file = in
		}
	}
	r := newScenarioReader()
	errs := []error{r.readFile(file, flags)}
	for _, in := range traces {
		errs = append(errs, r.readTrace(in))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	switch {
	case len(traces) > 0 && len(r.Nodes) == 0:
		return nil, errors.New("a trace needs a cluster: add its node list, a scenario file with nodes, or flags such as --nodes 176 --declare gpu=8")
	case len(r.Nodes) == 0 && len(r.Jobs) == 0:
		return nil, fmt.Errorf("%s has neither nodes nor jobs", file.path)
	}
	return new(r.Scenario), nil
}

// scenarioReader gathers a scenario from its inputs.
type scenarioReader struct {
	Scenario

	stays   map[string][]stay // by the node's name
	devices int               // on all nodes
	cpus    int               // on all nodes
}

func newScenarioReader() *scenarioReader { return &scenarioReader{stays: map[string][]stay{}} }

func (r *scenarioReader) readFile(in input, flags *ScenarioFlags) error {
	src := newSource(in.path, MaxScenarioBytes)
	root, err := src.parse(in.text)
	if err != nil {
		return err
	}
	r.readTop(slices.Concat(root.fields(scenarioKeys), flags.settings.fields(src)))
	if added := flags.nodes.fields(src); added.has("resources") {
		r.readNodes(added[0], added, "node")
	} else if len(added) > 0 {
		added[0].failf("say what each node has, as in --declare gpu=8")
	}
	return src.err()
}

func (r *scenarioReader) readTop(top fields) {
	r.Server, r.Until = readServer(top), Never
	for _, field := range top {
		switch field.key {
		case "until":
			r.Until = parsed(field, parseTimeOrNever)
		case "nodes":
			for i, item := range field.list() {
				r.readNodes(item, item.fields(nodeKeys), fmt.Sprintf("node%d", i+1))
			}
		case "pools":
			r.addPoolNodes(field)
		case "jobs":
			r.Jobs = readScenarioJobs(field.list())
		}
	}
}

func parseTimeOrNever(text string) (time.Duration, error) {
	if folded := foldKey(text); folded == "never" || folded == "forever" {
		return Never, nil
	}
	return job.ParseDuration(text)
}
