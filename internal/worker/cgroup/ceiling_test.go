package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/allot/allot/internal/model/resource"
)

func TestCeiling(t *testing.T) {
	const noLimit = "9223372036854771712\n"
	for name, c := range map[string]struct {
		membership string
		files      map[string]string
		want       Ceiling
	}{
		"version 2, with the tightest above": {"0::/a/b\n", map[string]string{
			"2/a/cpu.max": "250000 100000\n", "2/a/memory.max": "8589934592\n", "2/a/b/cpu.max": "max 100000\n", "2/a/b/memory.max": "17179869184\n",
		}, Ceiling{resource.One * 5 / 2, 8192}},
		"a container's root": {"0::/\n", map[string]string{"2/cpu.max": "50000 100000\n", "2/memory.max": "max\n"}, Ceiling{CPUs: resource.One / 2}},
		"version 1": {"4:memory:/a\n2:cpu,cpuacct:/b\n0::/\n", map[string]string{
			"memory/memory.limit_in_bytes": noLimit, "memory/a/memory.limit_in_bytes": "1073741824\n",
			"cpu/b/cpu.cfs_quota_us": "400000\n", "cpu/b/cpu.cfs_period_us": "100000\n",
		}, Ceiling{resource.Whole(4), 1024}},
		"version 1 without limits": {"4:memory:/\n2:cpu,cpuacct:/\n", map[string]string{
			"memory/memory.limit_in_bytes": noLimit, "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n",
		}, Ceiling{}},
	} {
		dir := t.TempDir()
		for file, text := range c.files {
			path := filepath.Join(dir, file)
			err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644),
				os.WriteFile(filepath.Join(filepath.Dir(path), "cgroup.procs"), nil, 0o644))
			if err != nil {
				t.Fatal(err)
			}
		}
		mounts := fmt.Sprintf("1 0 0:1 / %[1]s/2 ro - cgroup2 cgroup2 rw\n2 0 0:2 / %[1]s/memory rw - cgroup cgroup rw,memory\n"+
			"3 0 0:3 / %[1]s/cpu rw - cgroup cgroup rw,cpu,cpuacct\n", dir)
		if got := ceilingOf(mounts, c.membership); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}
