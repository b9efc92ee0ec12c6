// Package doctor checks what would break or weaken jobs on this machine, and says how to mend it. It
// changes nothing. Each subject has a function that gathers its facts, and one that judges them.
package doctor

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/version"
)

// Status is how much a finding matters.
type Status string

// The statuses.
const (
	OK   Status = "ok"
	Warn Status = "warn" // jobs run, but with less than allot can give
	Fail Status = "fail" // it would break jobs
)

// Finding is the answer to one question. It never holds a secret.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"` // empty if there is nothing to mend
}

func found(check string, status Status, format string, args ...any) Finding {
	return Finding{Check: check, Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) fix(step string) Finding {
	f.Fix = step
	return f
}

// Report is all that was found.
type Report struct {
	Version  string    `json:"version"`
	Platform string    `json:"platform"`
	Kernel   string    `json:"kernel"`
	OK       bool      `json:"ok"` // no finding is a failure
	Findings []Finding `json:"findings"`
}

// Examine looks at this machine and its server. Every step has a deadline.
func Examine(ctx context.Context) Report {
	var gpus gpuFacts
	var machine []Finding
	var gathering sync.WaitGroup
	runsTasks := runtime.GOOS == "linux"
	if runsTasks {
		gathering.Go(func() { gpus = gatherGPUs(ctx) })
	}
	server := gatherServer(ctx)
	if runsTasks {
		machine = findWorker(ctx, server).examine(ctx)
		gathering.Wait()
		gpus.addWithdrawals(server.nodes)
		machine = slices.Concat(gpus.judge(), judgeFence(gpus.findFence(ctx, server.nodes)), machine)
	}

	var system unix.Utsname
	_ = unix.Uname(&system) // it cannot fail
	r := Report{Version: version.String(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Kernel: unix.ByteSliceToString(system.Release[:])}
	r.Findings = slices.Concat(machine, []Finding{judgeClock(clockIsSynchronized(), server)}, server.judge(r.Version))
	r.OK = !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Status == Fail })
	return r
}

// read returns a file's text, or "" if it cannot be read.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func hasEntries(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) > 0
}
