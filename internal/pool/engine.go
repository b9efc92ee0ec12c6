// Package pool decides when to borrow workers from an engine and when to return
// them. The packages below it only talk to their engines.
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

// Engine starts and stops one pool's workers. It decides nothing and retries
// nothing: its caller compares List with what it wants, and calls again, with
// back-off. Calls come one at a time, each with a deadline. An error is shown to
// users as it is, so it carries the engine's own message.
type Engine interface {
	// Start asks for a worker, whose name has never been used before. Once it has
	// returned nil, List has that worker. After an error the worker is stopped, in
	// case it was made after all.
	Start(ctx context.Context, worker Worker) error

	// Stop ends a worker in any phase, and removes all that was made for it. It need
	// not wait, and is called again for as long as List has the worker. An unknown
	// name is no error.
	Stop(ctx context.Context, name string) error

	// List returns this pool's workers in this cluster, those that an earlier server
	// started included. One that it leaves out is taken to be gone, so it fails if it
	// cannot tell.
	List(ctx context.Context) ([]Status, error)

	// Close leaves the workers running, for the next server to adopt.
	Close()
}

// Retirer is an Engine that leaves something behind besides workers.
type Retirer interface {
	// Retire removes that, when the pool has left the server file and List is empty.
	Retire(ctx context.Context) error
}

// Limiter is an Engine that decides for itself how long a worker may live.
type Limiter interface {
	// Lifetime returns the longest that it grants to a worker of the last List, or zero
	// if it has not said. It does not wait.
	Lifetime() time.Duration
}

// Checker is an Engine that can try a request out.
type Checker interface {
	// Check returns why Start would refuse a worker of this size, and starts nothing.
	Check(ctx context.Context, size Size) error
}

// Grace is how long an engine is asked to wait for a worker that it takes back, where it
// can be asked. The worker leaves as soon as its tasks have used their own grace.
const Grace = 5 * time.Minute

// Traits are what the reader of a pool must know of its engine.
type Traits struct {
	Queued   bool          // see Policy.Queued
	Lifetime time.Duration // the longest that a worker lives; zero for no limit

	HostUser bool   // workers run as a Unix user of the engine's machines
	User     string // that user; empty for the server's

	// DefaultsMemory says that a worker need not ask for memory, since the engine has a
	// default of its own or counts none.
	DefaultsMemory bool
	// OverheadProperty is set if a worker asks for more memory than it offers. It is the
	// Spark property that gives the difference.
	OverheadProperty string
}

// Worker is a worker to start.
type Worker struct {
	// Name is its node's name, and a DNS label: lower-case letters, digits and
	// hyphens, 63 at most.
	Name string
	// Size is what to ask the engine for.
	Size Size
	// Args follow the path of allot on the command line, and begin with "worker". An
	// engine adds --container if tasks run in an image, and --until if it limits time.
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
	// Shortage is set if it is Dead for what it used.
	Shortage state.Shortage
}

// Host is what the server gives an engine. A constructor takes it with the engine's
// settings, does not wait for the network, and is called again if it fails.
type Host struct {
	Pool string // a DNS label of at most 40 characters
	// Cluster is 12 hexadecimal digits, the same for all servers of one store. An engine
	// marks its workers with Cluster and Pool, and touches no others.
	Cluster string
	Storage Storage
	// Changed has List called soon, where otherwise it is called every few seconds while
	// there are workers. It never blocks.
	Changed func()
	Log     *slog.Logger
}

// Storage is a short text that outlasts restarts and failovers. It is safe for
// concurrent use.
type Storage interface {
	// Load returns what was last remembered for the pool, or nothing.
	Load() string
	// Save returns once text is stored.
	Save(ctx context.Context, text string) error
}

// ParseRemotePath reads a path on an engine's machines.
func ParseRemotePath(text string) (string, error) {
	if !filepath.IsAbs(text) {
		return "", fmt.Errorf("%q is a path on the engine's machines, so it must begin with /", text)
	}
	return text, nil
}
