//go:build integration

package bench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/image/imagetest"
)

// BenchmarkImageStart gives the median time that a cached image adds to a start: `allot run` with an image
// less the same without, and runc and bubblewrap on the same files less the task started directly. All
// take turns.
func BenchmarkImageStart(b *testing.B) {
	const breath = 50 * time.Millisecond // for the last container's removal
	s := harness.New(b)
	ref := imagetest.WriteLayout(b, s.Path("layout"), imagetest.New(v1.Config{}, harness.ProgramsLayer(clock[0])))
	s.Allot("up")
	s.Allot(append([]string{"run", "--image", ref}, clock...)...)
	files := s.Path("files")
	s.Timed(s.Program("cp", "-a", expect.Value(filepath.Glob(s.Path("home/images/*/files")))[0], files))
	writeBundle(s, files)

	commands := [][]string{
		append([]string{harness.Binary, "run"}, clock...),
		append([]string{harness.Binary, "run", "--image", ref}, clock...),
		clock,
		{"runc", "--root", s.Path("runc"), "run", "allot-bench"},
		append([]string{"bwrap", "--unshare-user", "--bind", files, "/", "--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc", "--bind", "/sys", "/sys"}, clock...),
	}
	samples := make([][]time.Duration, len(commands))
	for b.Loop() {
		for i, command := range commands {
			time.Sleep(breath)
			samples[i] = append(samples[i], untilClock(s, s.Program(command[0], command[1:]...)))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMillis(samples[1])-medianMillis(samples[0]), "allot-ms")
	b.ReportMetric(medianMillis(samples[3])-medianMillis(samples[2]), "runc-ms")
	b.ReportMetric(medianMillis(samples[4])-medianMillis(samples[2]), "bwrap-ms")
}

// writeBundle makes the sandbox a bundle for runc, which like allot's keeps the host's network and pids.
func writeBundle(s *harness.Sandbox, files string) {
	type object = map[string]any
	s.Check(os.WriteFile(s.Path("config.json"), expect.Value(json.Marshal(object{
		"ociVersion": "1.0.2",
		"root":       object{"path": files},
		"process":    object{"args": clock, "cwd": "/"},
		"mounts":     []object{{"destination": "/proc", "type": "proc"}, {"destination": "/dev", "type": "tmpfs"}},
		"linux":      object{"namespaces": []object{{"type": "mount"}}},
	})), 0o600))
}
