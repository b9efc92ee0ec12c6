package config

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/pool/engines"
)

const (
	maxPools       = 100
	maxPoolWorkers = 10_000
)

// Pool is one item of a server file's pools. What the core needs of it is in Server.Sched.Pools.
type Pool struct {
	Name      string
	Partition string
	Policy    pool.Policy

	Engine    engines.Settings
	Size      pool.Size // what the engine is asked for
	Args      []string  // a worker's flags, but for its name
	AsWorker  bool
	ServerURL string // empty for the address that the server listens on
}

var (
	poolKeys = new(poolDraft).table().Keys().With(engines.Names()...).
			Refusing("belongs under worker, as in worker: {cpus: 16, memory: 64Gi, gpu: 2}",
			"cpu", "cpus", "memory", "gpu", "gpus", "gpu_model", "gpu_memory")
	parseRunAs = yamlkeys.Choice(map[string]bool{"submitter": false, "worker": true}, "write submitter or worker")
	// A pool's name is the start of its workers' names, which engines need to be DNS labels.
	poolName = lazy.Regexp(`^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$`)
)

// readPools adds the pools that v lists.
func (s *Server) readPools(v yamlkeys.Value) {
	items := v.List()
	if len(items) > maxPools {
		v.Failf("%d pools are more than the limit of %d", len(items), maxPools)
		return
	}
	for _, item := range items {
		before := v.Source.Failures
		d := readPool(item)
		if d.Name != "" && slices.ContainsFunc(s.Pools, func(other Pool) bool { return other.Name == d.Name }) {
			item.Failf("two pools are named %s", d.Name)
		}
		if v.Source.Failures == before {
			s.Pools, s.Sched.Pools, s.Warnings = append(s.Pools, d.Pool), append(s.Sched.Pools, d.core), append(s.Warnings, d.warnings...)
		}
	}
}

// poolDraft is a pool as it is being read.
type poolDraft struct {
	Pool

	core        state.Pool
	traits      pool.Traits
	offer       resource.Request // what a worker's node has
	gpu         resource.Device  // the model and memory of its GPUs
	giveUpAfter time.Duration    // how long a worker goes on without a server
	warnings    []string
}

// table lists the keys of a pool, bound to d. Those without a reader depend on other keys,
// and are left to readEngine and readWorker.
func (d *poolDraft) table() yamlkeys.Table {
	return yamlkeys.Table{
		yamlkeys.Parsed("name", &d.Name, parsePoolName),
		{Name: "engine"}, {Name: "worker"}, {Name: "spark_properties"}, {Name: "worker_args"},
		{Name: "max_workers", Read: func(v yamlkeys.Value) { d.Policy.MaxWorkers = v.Integer(0, maxPoolWorkers) }},
		yamlkeys.Into("partition", &d.Partition, readPoolPartition),
		yamlkeys.Parsed("run_as", &d.AsWorker, parseRunAs),
		{Name: "submitters", Read: func(v yamlkeys.Value) { d.core.Submitters = new(readACL(v)) }},
		yamlkeys.Into("idle", &d.Policy.Idle, yamlkeys.Value.Duration),
		yamlkeys.Parsed("start_timeout", &d.Policy.StartTimeout, parseWait),
		yamlkeys.Parsed("give_up_after", &d.giveUpAfter, parseWait),
		yamlkeys.Into("server_url", &d.ServerURL, readServerURL),
	}
}

func readPool(item yamlkeys.Value) *poolDraft {
	d := &poolDraft{Pool: Pool{Policy: pool.Policy{Idle: 5 * time.Minute, StartTimeout: 10 * time.Minute}}, giveUpAfter: 10 * time.Minute}
	given := item.Fields(poolKeys)
	if item.Node.Kind != yaml.MappingNode && !yamlkeys.IsBlank(item.Node) {
		return d
	}
	d.table().Read(given)
	for _, key := range []string{"name", "max_workers"} {
		if !given.Has(key) {
			item.Failf("a pool needs the key %s", key)
		}
	}
	if !given.Has("partition") {
		d.Partition = d.Name
	}
	if field, _ := given.Get("run_as"); d.AsWorker && !given.Has("submitters") {
		field.Failf(`run_as: worker lets a pool's users reach each other's tasks, so name them: add submitters: [USER, "@GROUP"]`)
	}
	d.readEngine(item, given)
	d.readWorker(item, given)
	d.Args = append(d.Args, "--borrowed="+describeOffer(d.offer), "--give-up-after="+d.giveUpAfter.String())
	d.core.Name, d.core.Partition, d.core.MaxWorkers = d.Name, d.Partition, d.Policy.MaxWorkers
	switch user, named := d.workersUser(item); {
	case d.AsWorker && user == "root" && !named && given.Has("submitters"): // a missing submitters was reported above
		field, _ := given.Get("run_as")
		field.Failf("run_as: worker would run every submitter's tasks as root on the engine's machines, since the server is root: "+
			"add user: NAME to the %s block, or user: root if that is meant", d.Engine.Name())
	case d.AsWorker:
		d.Args = append(d.Args, "--as-worker")
	case user != "" && user != "root": // a worker that is not root can run tasks only as its own user
		d.core.Users = []string{user}
	}
	return d
}

// workersUser returns the Unix user that the engine runs workers as, or "" if that is not known, and
// whether the pool's settings name that user.
func (d *poolDraft) workersUser(item yamlkeys.Value) (user string, named bool) {
	if !d.traits.HostUser {
		return "", false
	}
	user = d.traits.User
	if user != "" || os.Geteuid() == 0 {
		return cmp.Or(user, "root"), user != ""
	}
	self, err := unixuser.Self()
	item.Fail(err)
	return self.Name, false
}

// readEngine reads the engine's block. The engine is the one that the key engine names, or else the one
// whose block is there.
func (d *poolDraft) readEngine(item yamlkeys.Value, given yamlkeys.Fields) {
	name := ""
	if field, named := given.Get("engine"); named {
		name = yamlkeys.Parse(field, parseEngineName)
		if name == "" {
			return
		}
	}
	for _, field := range given {
		if slices.Contains(engines.Names(), field.Key) {
			name = cmp.Or(name, field.Key)
			if field.Key != name {
				field.Failf("this pool's engine is %s, so it takes no %s block", name, field.Key)
			}
		}
	}
	block, found := given.Get(name)
	if name == "" {
		item.Failf("a pool needs the key engine: %s", engineChoice())
		return
	} else if !found {
		block = item.Child(&yaml.Node{Kind: yaml.ScalarNode}, name, item.Line)
	}
	d.Engine, d.traits = engines.Read(block)
	d.Policy.Queued, d.core.Lifetime = d.traits.Queued, d.traits.Lifetime
}

// engineChoice returns the engines' names as "a, b or c".
func engineChoice() string {
	names := engines.Names()
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}

func parseEngineName(text string) (string, error) {
	name := strings.ToLower(text)
	if name == "k8s" {
		name = "kubernetes"
	}
	if !slices.Contains(engines.Names(), name) {
		return "", fmt.Errorf("%q is not an engine%s", text, cmp.Or(suggest.Hint(name, engines.Names()), ": write "+engineChoice()))
	}
	return name, nil
}

func parsePoolName(text string) (string, error) {
	if !poolName().MatchString(text) {
		return "", fmt.Errorf("%q cannot begin the names of pods and jobs: "+
			"use up to 40 lower-case letters, digits and inner hyphens, starting with a letter", text)
	}
	return text, nil
}

// readPoolPartition reads a partition's name, or "" in quotes for the unnamed one.
func readPoolPartition(v yamlkeys.Value) string {
	if v.Verbatim() == "" && !yamlkeys.IsBlank(v.Node) {
		return ""
	}
	return v.Word()
}

// readServerURL returns a value for ALLOT_SERVER.
func readServerURL(v yamlkeys.Value) string {
	addresses := v.Words()
	for i, address := range addresses {
		if !strings.Contains(address, "://") {
			addresses[i] = "https://" + address
		}
		switch u, err := url.Parse(addresses[i]); {
		case err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil && strings.Trim(u.Path, "/") == "" && u.RawQuery == "":
		case err == nil && u.Scheme == "unix" && u.Host == "" && u.Path != "" && len(addresses) == 1:
		default:
			v.Failf("server_url: write https://HOST:PORT, with commas between standbys, or unix:///path/to/allot.sock")
		}
	}
	return strings.Join(addresses, ",")
}
