// Package scenario reads what the simulator runs: scenario files, public traces, and the
// changes of a what-if.
package scenario

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sim/play"
)

// MaxBytes is the limit on the size of a scenario file or a trace.
const MaxBytes = 256 << 20

// Never is a time that does not come.
const Never = play.Never

// Scenario is a cluster and the jobs that are submitted to it. Its times count
// from the start of the simulation.
type Scenario struct {
	config.Server

	Nodes    []Node
	Jobs     []Job
	Bookings []Booking
	Until    time.Duration // or Never
	Recovery Recovery
}

// Recovery says how tasks go on after they are interrupted.
type Recovery struct {
	CheckpointEvery time.Duration // or Never; zero saves all that was done
	RestartTakes    time.Duration // before it makes progress again
}

// Flags is what a command line says about a scenario.
type Flags struct {
	Stdin io.Reader // what the path - reads

	settings, nodes yamlkeys.Flags
}

// BindFlags adds the flags that override a scenario's settings, or add nodes to it.
func BindFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{}
	f.settings.Bind(set, yamlkeys.Flag{Name: "placement", Key: "placement", Form: yamlkeys.OneValue}, "place by this `policy`: pack or round-robin")
	f.settings.Bind(set, yamlkeys.Flag{Name: "hold-after", Key: "hold_after", Form: yamlkeys.OneValue},
		"hold devices for a request that has been blocked for this `time`, or never")
	f.settings.Bind(set, yamlkeys.Flag{Name: "half-life", Key: "half_life", Form: yamlkeys.OneValue}, "count past use for half after this `time`, or off")
	f.settings.Bind(set, yamlkeys.Flag{Name: "until", Key: "until", Form: yamlkeys.OneValue}, "stop at this `time`")
	f.settings.Bind(set, yamlkeys.Flag{Name: "checkpoint-every", Key: "checkpoint_every", Form: yamlkeys.OneValue},
		"tasks save their work each `time`, and go on from there after an interruption")
	f.settings.Bind(set, yamlkeys.Flag{Name: "restart-takes", Key: "restart_takes", Form: yamlkeys.OneValue},
		"the `time` that tasks need to get going after an interruption")
	f.nodes.Bind(set, yamlkeys.Flag{Name: "nodes", Key: "count", Form: yamlkeys.OneValue}, "add this `number` of nodes, each as --declare says")
	f.nodes.Bind(set, yamlkeys.Flag{Name: "declare", Key: "resources", Form: yamlkeys.Pairs},
		"what each added node has, as `NAME=VALUE`: gpu=8, cpus=64, memory=512Gi")
	return f
}

// Load makes one scenario of at most one scenario file, any number of
// traces and folders of traces, and flags, which may be nil.
func Load(paths []string, flags *Flags) (*Scenario, error) {
	if flags == nil {
		flags = &Flags{}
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
	if path == jobfile.StdinPath && stdin != nil {
		path = jobfile.StdinName
		text, err = textfile.Decode(stdin, path, MaxBytes)
	} else if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		return readTraceFolder(path)
	} else {
		text, err = textfile.Read(path, MaxBytes)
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

func parseScenario(inputs []input, flags *Flags) (*Scenario, error) {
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

	presences map[string][]presence // by the node's name
	devices   int                   // on all nodes
	cpus      int                   // on all nodes
}

func newScenarioReader() *scenarioReader { return &scenarioReader{presences: map[string][]presence{}} }

func (r *scenarioReader) readFile(in input, flags *Flags) error {
	src := yamlkeys.NewSource(in.path, MaxBytes)
	root, err := src.Parse(in.text)
	if err != nil {
		return err
	}
	r.readTop(slices.Concat(root.Fields(config.ScenarioKeys), flags.settings.Fields(src)))
	if added := flags.nodes.Fields(src); added.Has("resources") {
		r.readNodes(added[0], added, "node")
	} else if len(added) > 0 {
		added[0].Failf("say what each node has, as in --declare gpu=8")
	}
	return src.Err()
}

func (r *scenarioReader) readTop(top yamlkeys.Fields) {
	r.Server, r.Until, r.Recovery.CheckpointEvery = config.ReadServer(top), Never, Never
	yamlkeys.Table{
		yamlkeys.Parsed("until", &r.Until, parseTimeOrNever),
		yamlkeys.Parsed("checkpoint_every", &r.Recovery.CheckpointEvery, parseTimeOrNever),
		yamlkeys.Parsed("restart_takes", &r.Recovery.RestartTakes, job.ParseDuration),
		{Name: "nodes", Read: r.readNodeList},
		{Name: "pools", Read: r.addPoolNodes},
		{Name: "bookings", Read: func(v yamlkeys.Value) { r.Bookings = yamlkeys.Each(v.List(), readBooking) }},
		{Name: "jobs", Read: func(v yamlkeys.Value) { r.Jobs = readScenarioJobs(v.List()) }},
	}.Read(top)
}

func (r *scenarioReader) readNodeList(list yamlkeys.Value) {
	for i, item := range list.List() {
		r.readNodes(item, item.Fields(nodeKeys), fmt.Sprintf("node%d", i+1))
	}
}

func parseTimeOrNever(text string) (time.Duration, error) {
	if folded := yamlkeys.Fold(text); folded == "never" || folded == "forever" {
		return Never, nil
	}
	return job.ParseDuration(text)
}
