package headroom

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// gaugeOf reads a machine of 1,000,000 KiB without swap, and the cgroups inner and outer.
func gaugeOf(t *testing.T, files map[string]string) Gauge {
	dir := t.TempDir()
	machine := map[string]string{
		"meminfo": "MemTotal: 1000000 kB\nMemFree: 1 kB\nMemAvailable: 600000 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n",
		"loadavg": "0.10 0.20 0.30 2/100 4567\n", "sys/kernel/pid_max": "900\n", "sys/kernel/threads-max": "800\n",
	}
	for _, set := range []map[string]string{machine, files} {
		for name, text := range set {
			expect.OK(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			expect.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
	}
	groups := []string{filepath.Join(dir, "inner"), filepath.Join(dir, "outer")}
	return Gauge{procDir: dir, memoryGroups: groups, pidsGroups: groups}
}

func TestMemory(t *testing.T) {
	const withSwap = "MemTotal: 1000000 kB\nMemAvailable: 600000 kB\nSwapTotal: 10 kB\nSwapFree: 1 kB\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  Memory
	}{
		"the machine": {
			map[string]string{"inner/memory.max": "max\n", "inner/memory.oom.group": "1\n", "outer/memory.limit_in_bytes": "9223372036854771712\n"},
			Memory{Level{400000 << 10, 1000000 << 10}, false},
		},
		"a container, whose cached files are free": {map[string]string{
			"inner/memory.max": "1000\n", "inner/memory.current": "990\n", "inner/memory.oom.group": "1\n", "inner/memory.swap.max": "0\n",
			"inner/memory.stat": "anon 300\nfile 700\nshmem 100\ninactive_file 400\nactive_file 200\nslab_reclaimable 10\n", "meminfo": withSwap,
		}, Memory{Level{380, 1000}, true}},
		"a pod around a container that dies whole": {map[string]string{
			"inner/memory.max": "max\n", "inner/memory.oom.group": "1\n", "outer/memory.max": "1000\n", "outer/memory.current": "500\n",
		}, Memory{Level{500, 1000}, true}},
		"a limit within a group that dies whole": {map[string]string{
			"inner/memory.max": "1000\n", "inner/memory.current": "500\n", "outer/memory.oom.group": "1\n",
		}, Memory{Level{500, 1000}, false}},
		"swap": {map[string]string{
			"inner/memory.max": "1000\n", "inner/memory.current": "1000\n", "inner/memory.swap.max": "max\n", "inner/memory.swap.current": "6\n", "meminfo": withSwap,
		}, Memory{Level{1006, 2030}, false}},
		"version 1": {map[string]string{
			"outer/memory.limit_in_bytes": "1000\n", "outer/memory.usage_in_bytes": "900\n", "outer/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
		}, Memory{Level{700, 1000}, false}},
	} {
		expect.Equal(t, name, gaugeOf(t, c.files).Memory(), c.want)
	}
}

func TestPids(t *testing.T) {
	expect.Equal(t, "the machine's", gaugeOf(t, map[string]string{"inner/pids.max": "max\n"}).Pids(), Level{100, 800})
	g := gaugeOf(t, map[string]string{"inner/pids.max": "200\n", "inner/pids.current": "10\n", "outer/pids.max": "400\n", "outer/pids.current": "390\n"})
	expect.Equal(t, "the least room", g.Pids(), Level{390, 400})
	expect.Equal(t, "the lowest limits", []int64{g.PidLimit(), g.UserPidLimit()}, []int64{200, 800})
}
