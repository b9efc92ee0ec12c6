package supervise

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestNoDescriptorsIsTheNodesFault(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.want(r.run(r.order("true")), exited, 0)
	var usual unix.Rlimit
	expect.OK(t, unix.Prlimit(r.pid, unix.RLIMIT_NOFILE, nil, &usual))
	// Each limit stops the launch at a later step, until one lets it through.
	faults := 0
	for limit := uint64(len(expect.Value(os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.pid))))) - 4; ; limit++ {
		expect.OK(t, unix.Prlimit(r.pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: usual.Max}, nil))
		result := r.run(r.order("true"))
		if result.Ending != wire.Ending_ENDING_NODE_FAULT {
			r.want(result, exited, 0)
			break
		}
		faults++
		if result.ExitCode != nil {
			t.Errorf("got %v", result)
		}
		if stdout, stderr := r.output(); stdout+stderr != "" {
			t.Errorf("an attempt that never began has the output %q, which would count as cut short", stdout+stderr)
		}
	}
	if faults == 0 {
		t.Error("no launch ran short")
	}
}
