package cgroup

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
)

// One group is fenced again and again, in more ways than there is room for filters.
func TestAGroupIsDeniedJustTheLatestDevices(t *testing.T) {
	both := Find()
	onlyUnified := both
	onlyUnified.legacyDevices = ""
	for kind, parent := range map[FenceKind]Parent{Controller: both, Filter: onlyUnified} {
		t.Run(string(kind), func(t *testing.T) {
			if os.Geteuid() != 0 || parent.FenceKind() != kind {
				t.Skip("needs root, and this kind of cgroup")
			}
			dir := t.TempDir()
			// Linux keeps these majors for local use. Some numbers differ only in a part, or in their order.
			devices := []Device{{120, 0}, {120, 1}, {121, 1}, {120, 121}, {121, 120}, {120, 256}, {120, 1<<20 - 1}}
			for i, d := range devices {
				path := filepath.Join(dir, fmt.Sprint(i))
				if unix.Mknod(path, unix.S_IFCHR|0o600, int(unix.Mkdev(d.Major, d.Minor))) != nil || unix.Access(path, unix.W_OK) != nil {
					t.Skip("needs to make device files, and to open them")
				}
			}
			g, err := parent.New(fmt.Sprintf("%016x", rand.Uint64()), Limits{})
			expect.OK(t, err)
			t.Cleanup(func() { destroy(t, parent.Paths(g.name)) })
			var filters Filters
			defer filters.Close()
			random := rand.New(rand.NewPCG(1, 2))
			for round := range 2 * maxFilters {
				denied := slices.DeleteFunc(slices.Clone(devices), func(Device) bool { return round%10 == 9 || random.IntN(2) == 0 })
				expect.OK(t, g.Deny(denied, &filters))
				script := []string{"cd " + dir, "[ -w /dev/null ]"}
				for i, d := range devices {
					test := fmt.Sprintf("[ -w %d ]", i)
					if slices.Contains(denied, d) {
						test = fmt.Sprintf("! [ -w %d ] && ! [ -r %[1]d ]", i)
					}
					script = append(script, test)
				}
				if state, err := start(t, g, strings.Join(script, " && ")).Wait(); err != nil || !state.Success() {
					t.Fatalf("round %d denies %v, and %q fails: %v", round, denied, script, err)
				}
			}
			if len(filters.loaded) > maxFilters {
				t.Errorf("%d filters are kept", len(filters.loaded))
			}
		})
	}
}
