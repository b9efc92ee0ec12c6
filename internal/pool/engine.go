// Package pool provisions workers from an engine (Kubernetes, Mesos or Slurm) while work waits, and
// removes them when they are idle. Users call this borrowing.
//
// The core says how many workers the waiting work needs. A [Provisioner] turns that into decisions,
// with no clock or I/O (provisioner.go, remove.go, leftover.go, report.go). A [Driver] carries them out
// through an [Engine]. The packages below this one only talk to their engines.
//
// # Adding an engine
//
// This file is the whole contract, and package slurm is the smallest example. Write a package below
// this one that has:
//
//   - a type Settings, for the engine's block in a server file. It is stored as JSON, so give each
//     field a tag, and never change a tag that has been released.
//   - func ReadSettings(block yamlkeys.Value) Settings, which reads that block with a yamlkeys.Table.
//     The block may be blank.
//   - a method Settings.Traits, which returns its [Traits].
//   - func New(Settings, [Host]) (*Engine, error), whose result is an [Engine], and may also be a
//     [Checker], a [Limiter] or a [Retirer].
//
// Then add it to the table in package engines. The server file, the server and the command line all
// find it there.
package pool

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// Engine starts and stops one pool's workers. It decides nothing and retries nothing: the Driver
// compares List with what it wants, and calls again, with back-off. Calls come one at a time, each with
// a deadline. An error is shown to users as it is, so it should carry the engine's own message.
type Engine interface {
	// Start asks for a worker, whose name has never been used before. It need not wait for the worker to
	// run, but once it has returned nil, List must have that worker. After an error the Driver calls Stop,
	// in case the worker was created after all.
	Start(ctx context.Context, worker Worker) error

	// Stop ends a worker in any phase, and removes all that was made for it. It need
	// not wait, and is called again for as long as List has the worker. An unknown
	// name is no error.
	Stop(ctx context.Context, name string) error

	// List returns this pool's workers in this cluster, including those that an earlier server started. A
	// worker that it leaves out is taken to be gone, so it must fail if it cannot tell.
	List(ctx context.Context) ([]Status, error)

	// Close frees what the Engine holds. It leaves the workers running, for the next server to adopt.
	Close()
}

// Retirer is an Engine that creates something besides workers, such as a Mesos framework.
type Retirer interface {
	// Retire removes what the Engine has created. It is called when the pool has left the server file and
	// List is empty.
	Retire(ctx context.Context) error
}

// Limiter is an Engine that decides for itself how long a worker may live.
type Limiter interface {
	// Lifetime returns the longest time that the engine has granted to a worker of the last List, or zero
	// if it has not said. It must not block.
	Lifetime() time.Duration
}

// Checker is an Engine that can do a dry run of Start.
type Checker interface {
	// Check returns why Start would refuse a worker of this size, and starts nothing.
	Check(ctx context.Context, size Size) error
}

// Grace is the time that an engine should allow a worker between telling it to stop and killing it,
// where that can be set. The worker leaves sooner, as soon as its tasks have used their own grace.
const Grace = 5 * time.Minute

// Traits are the facts about an engine that are needed to read the rest of a pool's settings. The zero
// value suits an engine that starts containers at once, and keeps them without a time limit.
type Traits struct {
	Queued   bool          // see Policy.Queued
	Lifetime time.Duration // the longest that a worker lives; zero for no limit

	HostUser bool   // workers run as a Unix user of the engine's machines
	User     string // that user; empty for the server's

	// DefaultsMemory says that a worker need not ask for memory, since the engine has a
	// default of its own or counts none.
	DefaultsMemory bool
	// OverheadProperty is set if a worker asks the engine for more memory than it offers to tasks. It
	// names the Spark property that gives the difference.
	OverheadProperty string
}

// Worker is a worker to start.
type Worker struct {
	// Name is the name of the worker's node. It is a DNS label: lower-case letters, digits and hyphens, 63
	// at most.
	Name string
	// Size is what to ask the engine for.
	Size Size
	// Args follow the path of allot on the command line, and begin with "worker". An engine adds
	// --container if tasks run in an image, and --until with a time in RFC 3339 if it will end the worker
	// then.
	Args []string
	// Env is added to the worker's environment. It holds the token, so it is never put
	// on a command line. The worker keeps its files in a folder that it makes in
	// ALLOT_HOME, or else in TMPDIR.
	Env map[string]string
}

// Size is the room that one worker takes in its engine.
type Size struct {
	CPUs    resource.Amount
	Memory  resource.MiB // with any overhead
	Devices []Devices    // sorted by name
}

// Devices is a number of whole devices of one kind.
type Devices struct {
	Name   resource.Name
	Count  int
	Vendor string // such as nvidia.com; empty if the pool does not say
}

// Phase is how far a worker has come in its engine.
type Phase string

// The phases. A worker that the engine is ending is Running until its processes
// are gone or out of reach.
const (
	Pending Phase = "pending"
	Running Phase = "running"
	Ended   Phase = "ended"
)

// Status is what an engine knows of one worker.
type Status struct {
	Name   string
	Phase  Phase
	Reason string // in the engine's own words: why it is pending, or why it ended
	// Dead says that the engine has seen its processes end. A worker that has Ended and is
	// not Dead is only out of reach, and its tasks may still run.
	Dead bool
	// Shortage is set if the worker is Dead because it ran out of memory or disk.
	Shortage state.Shortage
}

// Host is what the server gives to an engine's constructor, along with the engine's settings. The
// constructor must not wait for the network, and is called again later if it fails.
type Host struct {
	Pool string // a DNS label of at most 40 characters
	// Cluster is 12 hexadecimal digits, the same for all servers of one store. An engine
	// marks its workers with Cluster and Pool, and touches no others.
	Cluster string
	Storage Storage
	// Changed asks for List to be called soon. An engine need not call it, since List is called every few
	// seconds anyway while there are workers. It never blocks.
	Changed func()
	Log     *slog.Logger
}

// Storage keeps one short text for a pool's engine across restarts and failovers of the server. It is
// safe for concurrent use.
type Storage interface {
	// Load returns the text that was last saved, or "".
	Load() string
	// Save replaces the text, and returns once it is stored.
	Save(ctx context.Context, text string) error
}

// ParseRemotePath reads a path on an engine's machines.
func ParseRemotePath(text string) (string, error) {
	if !filepath.IsAbs(text) {
		return "", fmt.Errorf("%q is a path on the engine's machines, so it must begin with /", text)
	}
	return text, nil
}
