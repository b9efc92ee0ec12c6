// Package config reads the server file and queue files.
//
// Each kind of mapping has one table of its keys: the server's in server.go, a queue's in queue.go and
// a pool's in pool.go. A new key needs a row there. Each engine reads its own block of a pool: see
// package pool. Package jobfile reads job files, and all of them are built on package yamlkeys.
package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/files/blob/s3"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sched/place"
)

// Server is what a server file says.
type Server struct {
	Sched sched.Config
	Pools []Pool // parallel to Sched.Pools

	Listen          string              // HOST:PORT; empty for the socket alone
	TLSCert, TLSKey string              // the operator's files; empty for allot's own authority
	Admins          []string            // users and @groups
	Groups          map[string][]string // each group's users; nil if the file has no groups

	Store     string        // a PostgreSQL URL; empty for SQLite in the home
	Retention time.Duration // how long a job is kept once it has ended; zero for ever
	LogDir    string        // empty for a folder in the home
	LogLimit  int64         // the bytes of output that are stored for one attempt
	LogBudget int64         // the bytes for all attempts together; zero for a default that suits the disk

	HistoryBudget int64 // the bytes that ended jobs take in the database; zero for a default that suits the disk

	SnapshotDir    string // empty for a folder in LogDir or the home
	SnapshotLimit  int64  // the bytes of one snapshot
	SnapshotBudget int64  // the bytes of all snapshots together; zero for a default that suits the disk

	Storage    s3.Settings // where snapshots, files and ended logs go; without a bucket, they stay in their folders
	FileBudget int64       // the bytes of all the files that tasks keep; zero for SnapshotBudget, or a default that suits the disk

	JobMemoryLimit  int64 // the bytes of the server's memory that one user's waiting and running jobs may take
	JobMemoryBudget int64 // the same, for all users together

	DetachedLimit time.Duration // how long an interactive job runs with nobody attached

	Notify Notify

	Slurm Slurm

	Warnings []string
}

// table lists the keys of a server file that stand for one setting each, bound to s.
func (s *Server) table() yamlkeys.Table {
	return yamlkeys.Table{
		yamlkeys.Parsed("listen", &s.Listen, ParseListen),
		{Name: "tls", Read: s.readTLS},
		yamlkeys.Into("admins", &s.Admins, yamlkeys.Value.Names),
		{Name: "groups", Read: func(v yamlkeys.Value) { s.Groups = yamlkeys.Map(v, yamlkeys.Value.Names) }},
		yamlkeys.Parsed("store", &s.Store, ParseStore),
		yamlkeys.Parsed("retention", &s.Retention, parseRetention),
		yamlkeys.Parsed("history_budget", &s.HistoryBudget, parseSize),
		yamlkeys.Into("log_dir", &s.LogDir, yamlkeys.Value.AbsoluteFile),
		yamlkeys.Parsed("log_limit", &s.LogLimit, parseSize),
		yamlkeys.Parsed("log_budget", &s.LogBudget, parseSize),
		yamlkeys.Into("snapshot_dir", &s.SnapshotDir, yamlkeys.Value.AbsoluteFile),
		yamlkeys.Parsed("snapshot_limit", &s.SnapshotLimit, parseSize),
		yamlkeys.Parsed("snapshot_budget", &s.SnapshotBudget, parseSize),
		yamlkeys.Into("storage", &s.Storage, readStorage),
		yamlkeys.Into("notify", &s.Notify, readNotify),
		yamlkeys.Parsed("file_budget", &s.FileBudget, parseSize),
		yamlkeys.Parsed("job_memory_limit", &s.JobMemoryLimit, parseSize),
		yamlkeys.Parsed("job_memory_budget", &s.JobMemoryBudget, parseSize),
		yamlkeys.Parsed("placement", &s.Sched.Placement, ParsePlacement),
		yamlkeys.Parsed("lease", &s.Sched.Lease, parseLease),
		yamlkeys.Parsed("detached_limit", &s.DetachedLimit, parseWait),
		yamlkeys.Parsed("hold_after", &s.Sched.HoldAfter, ParseHoldAfter),
		yamlkeys.Parsed("half_life", &s.Sched.HalfLife, parseHalfLife),
		{Name: "slurm", Read: s.Slurm.read},
	}
}

var serverKeys = new(Server).table().Keys().With(queueTreeKeys...).With("queue_file", "pools")

// ScenarioKeys are the keys of a scenario, which is a server file with nodes and jobs.
var ScenarioKeys = serverKeys.With("nodes", "jobs", "bookings", "until", "queue_rules", "checkpoint_every", "restart_takes")

// DefaultServer returns the settings of a server that has no file.
func DefaultServer() Server {
	return Server{
		Sched: sched.DefaultConfig(), Retention: 90 * 24 * time.Hour, LogLimit: tasklog.DefaultLimit, SnapshotLimit: workdir.DefaultLimit,
		DetachedLimit: 10 * time.Minute, JobMemoryLimit: 256 << 20, JobMemoryBudget: 512 << 20,
	}
}

// LoadServer reads a server file.
func LoadServer(path string) (Server, error) {
	text, err := textfile.Read(path, yamlkeys.MaxFileBytes)
	if err != nil {
		return Server{}, err
	}
	return parseServer(path, text)
}

func parseServer(path string, text []byte) (Server, error) {
	if IsXML(path, text) {
		return Server{}, fmt.Errorf("%s is XML, and a server file is YAML: write one that says queue_file: %[1]s", path)
	}
	src := yamlkeys.NewSource(path, yamlkeys.MaxFileBytes)
	root, err := src.Parse(text)
	if err != nil {
		return Server{}, err
	}
	server := ReadServer(root.Fields(serverKeys))
	return server, src.Err()
}

// ReadServer reads the keys of a server file that are among top, and passes over any others. It records
// mistakes in their Source.
func ReadServer(top yamlkeys.Fields) Server {
	server := DefaultServer()
	queues := readQueues(top)
	server.Sched.Queues, server.Warnings = queues.Tree, queues.Warnings
	append(server.table(), yamlkeys.Key{Name: "pools", Read: server.readPools}).Read(top)
	return server
}

func (s *Server) readTLS(v yamlkeys.Value) {
	files := v.Fields(yamlkeys.NewKeySet("cert", "key"))
	certField, hasCert := files.Get("cert")
	keyField, hasKey := files.Get("key")
	if !hasCert || !hasKey {
		v.Failf("tls takes both cert and key")
		return
	}
	s.TLSCert, s.TLSKey = certField.AbsoluteFile(), keyField.AbsoluteFile()
}

// ParseListen reads an address to listen on, whose host may be empty.
func ParseListen(text string) (string, error) {
	text = strings.TrimSpace(text)
	_, port, err := net.SplitHostPort(text)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", fmt.Errorf("%q is not a host and a port: write 0.0.0.0:7420", text)
	}
	return text, nil
}

// ParseStore reads a PostgreSQL URL. It never repeats its text, which may hold a password.
func ParseStore(text string) (string, error) {
	scheme, rest, found := strings.Cut(text, "://")
	scheme = strings.ToLower(scheme)
	if !found || scheme != "postgres" && scheme != "postgresql" {
		return "", errors.New("write postgres://USER@HOST/DATABASE, or leave the key out for SQLite in the home")
	}
	return "postgres://" + rest, nil
}

func parseRetention(text string) (time.Duration, error) {
	if strings.EqualFold(text, "forever") {
		return 0, nil
	}
	retention, err := job.ParseDuration(text)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%w; forever keeps every job", err)
	case retention < time.Second:
		return 0, errors.New("the least is 1s; forever keeps every job")
	}
	return retention, nil
}

// ParsePlacement reads a policy's name, with -, _ or a space between its words.
func ParsePlacement(text string) (place.Policy, error) {
	if yamlkeys.Fold(text) == yamlkeys.Fold(string(place.RoundRobin)) {
		return place.RoundRobin, nil
	}
	return parsePolicy(text)
}

// ParseHoldAfter reads a time, or never, which turns holds off.
func ParseHoldAfter(text string) (time.Duration, error) {
	if strings.EqualFold(strings.TrimSpace(text), "never") {
		return sched.NoHolds, nil
	}
	return job.ParseDuration(text)
}

// parseHalfLife reads a time, or off. It refuses 0, which in Slurm means the opposite: no decay.
func parseHalfLife(text string) (time.Duration, error) {
	if folded := yamlkeys.Fold(text); folded == "off" || folded == "none" {
		return 0, nil
	}
	halfLife, err := parseWait(text)
	if err != nil {
		return 0, fmt.Errorf("%w; off lets no past use count", err)
	}
	return halfLife, nil
}

var (
	parsePolicy = yamlkeys.Choice(map[string]place.Policy{"pack": place.Pack, "round-robin": place.RoundRobin},
		"%q is not a placement policy: choose pack or round-robin")
	parseLease = yamlkeys.AtLeast(job.ParseDuration, 1, "a lease of 0 would lose a node's attempts whenever its worker reconnects")
	parseWait  = yamlkeys.AtLeast(job.ParseDuration, time.Second, "the least is 1s")
	parseSize  = yamlkeys.AtLeast(resource.ParseBytes, 1<<10, "the least is 1Ki")
)

// GroupsByUser returns the groups of each user in s.Groups, sorted by name.
func (s Server) GroupsByUser() map[string][]string {
	byUser := map[string][]string{}
	for _, group := range slices.Sorted(maps.Keys(s.Groups)) {
		for _, user := range s.Groups[group] {
			byUser[user] = append(byUser[user], group)
		}
	}
	return byUser
}
