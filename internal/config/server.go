package config

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/blob"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/textfile"
)

// Server is what a server file says.
type Server struct {
	Sched    sched.Config
	LogLimit int64               // the bytes of output that are stored for one attempt
	Groups   map[string][]string // each group's users; nil if the file has no groups
	Warnings []string
}

var serverKeys = newKeySet("placement", "lease", "hold_after", "groups", "log_limit").with(queueTreeKeys...).with("queue_file").
	refusing(notAvailable, "listen", "store", "log_budget", "pools")

// DefaultServer returns the settings of a server that has no file.
func DefaultServer() Server {
	return Server{Sched: sched.DefaultConfig(), LogLimit: blob.DefaultLimit}
}

// LoadServer reads a server file.
func LoadServer(path string) (Server, error) {
	text, err := textfile.Read(path, MaxFileBytes)
	if err != nil {
		return Server{}, err
	}
	return parseServer(path, text)
}

func parseServer(path string, text []byte) (Server, error) {
	src := newSource(path, MaxFileBytes)
	root, err := src.parse(text)
	if err != nil {
		return Server{}, err
	}
	server := readServer(root.fields(serverKeys))
	if err := src.err(); err != nil {
		return Server{}, err
	}
	return server, nil
}

// readServer reads those of top that are serverKeys.
func readServer(top fields) Server {
	server := DefaultServer()
	queues := readQueues(top)
	server.Sched.Queues, server.Warnings = queues.Tree, queues.Warnings
	for _, field := range top {
		switch field.key {
		case "placement":
			server.Sched.Placement = parsed(field, place.ParsePolicy)
		case "lease":
			server.Sched.Lease = parsed(field, parseLease)
		case "hold_after":
			server.Sched.HoldAfter = parsed(field, ParseHoldAfter)
		case "log_limit":
			server.LogLimit = parsed(field, parseLogLimit)
		case "groups":
			server.Groups = map[string][]string{}
			for _, group := range field.entries() {
				server.Groups[group.key] = group.words()
			}
		}
	}
	return server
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

func parseLogLimit(text string) (int64, error) {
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
