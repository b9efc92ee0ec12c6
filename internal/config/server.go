// Package config reads the server file and queue files. Package jobfile reads job files,
// and both are built on package yamlkeys.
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
	LogDir    string        // empty for the home's
	LogLimit  int64         // the bytes of output that are stored for one attempt
	LogBudget int64         // and for all attempts together; zero for a default that suits the disk

	HistoryBudget int64 // the bytes that ended jobs take in the database; zero for a default that suits the disk

	SnapshotDir    string // empty for a folder in LogDir or the home
	SnapshotLimit  int64  // the bytes of one snapshot
	SnapshotBudget int64  // and of all together; zero for a default that suits the disk

	JobMemoryLimit  int64 // the bytes of the server's memory that one user's waiting and running jobs may take
	JobMemoryBudget int64 // and those of all users

	DetachedLimit time.Duration // how long an interactive job runs with nobody attached

	Warnings []string
}

var (
	serverKeys = yamlkeys.NewKeySet("listen", "tls", "admins", "groups", "store", "retention", "history_budget", "log_dir", "log_limit", "log_budget",
		"snapshot_dir", "snapshot_limit", "snapshot_budget", "job_memory_limit", "job_memory_budget",
		"placement", "lease", "detached_limit", "hold_after").With(queueTreeKeys...).With("queue_file", "pools")
	tlsKeys = yamlkeys.NewKeySet("cert", "key")
)

// ScenarioKeys are the keys of a scenario, which is a server file with nodes and jobs.
var ScenarioKeys = serverKeys.With("nodes", "jobs", "until", "queue_rules")

// DefaultServer returns the settings of a server that has no file.
func DefaultServer() Server {
	return Server{
		Sched: sched.DefaultConfig(), Retention: 90 * 24 * time.Hour, LogLimit: tasklog.DefaultLimit, DetachedLimit: 10 * time.Minute, SnapshotLimit: workdir.DefaultLimit,
		JobMemoryLimit: 256 << 20, JobMemoryBudget: 512 << 20,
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
	if err := src.Err(); err != nil {
		return Server{}, err
	}
	return server, nil
}

// ReadServer reads those of top that are serverKeys.
func ReadServer(top yamlkeys.Fields) Server {
	server := DefaultServer()
	queues := readQueues(top)
	server.Sched.Queues, server.Warnings = queues.Tree, queues.Warnings
	for _, field := range top {
		switch field.Key {
		case "pools":
			server.readPools(field)
		case "placement":
			server.Sched.Placement = yamlkeys.Parse(field, ParsePlacement)
		case "lease":
			server.Sched.Lease = yamlkeys.Parse(field, parseLease)
		case "hold_after":
			server.Sched.HoldAfter = yamlkeys.Parse(field, ParseHoldAfter)
		case "detached_limit":
			server.DetachedLimit = yamlkeys.Parse(field, parseDetachedLimit)
		case "log_limit":
			server.LogLimit = yamlkeys.Parse(field, parseSize)
		case "log_budget":
			server.LogBudget = yamlkeys.Parse(field, parseSize)
		case "log_dir":
			server.LogDir = field.AbsoluteFile()
		case "snapshot_limit":
			server.SnapshotLimit = yamlkeys.Parse(field, parseSize)
		case "snapshot_budget":
			server.SnapshotBudget = yamlkeys.Parse(field, parseSize)
		case "snapshot_dir":
			server.SnapshotDir = field.AbsoluteFile()
		case "job_memory_limit":
			server.JobMemoryLimit = yamlkeys.Parse(field, parseSize)
		case "job_memory_budget":
			server.JobMemoryBudget = yamlkeys.Parse(field, parseSize)
		case "retention":
			server.Retention = yamlkeys.Parse(field, parseRetention)
		case "history_budget":
			server.HistoryBudget = yamlkeys.Parse(field, parseSize)
		case "store":
			server.Store = yamlkeys.Parse(field, ParseStore)
		case "listen":
			server.Listen = yamlkeys.Parse(field, ParseListen)
		case "tls":
			server.TLSCert, server.TLSKey = readTLS(field)
		case "admins":
			server.Admins = field.Names()
		case "groups":
			server.Groups = map[string][]string{}
			for _, group := range field.Entries() {
				server.Groups[group.Key] = group.Names()
			}
		}
	}
	return server
}

func readTLS(v yamlkeys.Value) (cert, key string) {
	files := v.Fields(tlsKeys)
	certField, hasCert := files.Get("cert")
	keyField, hasKey := files.Get("key")
	if !hasCert || !hasKey {
		v.Failf("tls takes both cert and key")
		return "", ""
	}
	return certField.AbsoluteFile(), keyField.AbsoluteFile()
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
	return place.ParsePolicy(text)
}

// ParseHoldAfter reads a time, or never, which turns holds off.
func ParseHoldAfter(text string) (time.Duration, error) {
	if strings.EqualFold(strings.TrimSpace(text), "never") {
		return sched.NoHolds, nil
	}
	return job.ParseDuration(text)
}

func parseLease(text string) (time.Duration, error) {
	lease, err := job.ParseDuration(text)
	if err == nil && lease == 0 {
		return 0, errors.New("a lease of 0 would lose a node's attempts whenever its worker reconnects")
	}
	return lease, err
}

func parseDetachedLimit(text string) (time.Duration, error) {
	limit, err := job.ParseDuration(text)
	if err == nil && limit < time.Second {
		return 0, errors.New("the least is 1s")
	}
	return limit, err
}

func parseSize(text string) (int64, error) {
	limit, err := resource.ParseBytes(text)
	if err == nil && limit < 1<<10 {
		return 0, errors.New("the least is 1Ki")
	}
	return limit, err
}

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
