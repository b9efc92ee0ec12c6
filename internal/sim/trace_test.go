package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

const itpCluster = "nodes: [{count: 176, resources: {gpu: 8}}]\n"

// dataPath returns where a public trace lies, or skips the test.
func dataPath(tb testing.TB, name string) string {
	tb.Helper()
	folder := os.Getenv("ALLOT_TEST_DATA")
	if folder == "" {
		tb.Skip("ALLOT_TEST_DATA does not name a folder with the public traces")
	}
	return filepath.Join(folder, name)
}

func TestEveryITPJobRuns(t *testing.T) {
	trace := dataPath(t, "microsoft-itp-2021")
	for _, holdAfter := range []string{"30s", "never"} {
		result := run(t, load(t, itpCluster+"hold_after: "+holdAfter, trace), Options{})
		expect.Equal(t, "jobs that succeeded with hold_after "+holdAfter, result.Summary.Jobs[job.Succeeded], 69_351)
		expect.Equal(t, "jobs", len(result.Jobs), 69_351)
	}
}

func TestAlibabaTraceReplays(t *testing.T) {
	nodes := dataPath(t, "alibaba-gpu-2023/openb_node_list_gpu_node.csv")
	summary := run(t, load(t, "", nodes, dataPath(t, "alibaba-gpu-2023/openb_pod_list_default.csv")), Options{}).Summary
	expect.Equal(t, "nodes", summary.Nodes, 1213)
	expect.Equal(t, "jobs that succeeded", summary.Jobs[job.Succeeded], 8152)
}

func BenchmarkITPReplay(b *testing.B) {
	trace := dataPath(b, "microsoft-itp-2021")
	for b.Loop() {
		run(b, load(b, itpCluster, trace), Options{})
	}
}

// BenchmarkScenario reads and runs scenarios of growing size, on a cluster that
// cannot keep up. The time for each job should stay about the same.
func BenchmarkScenario(b *testing.B) {
	for _, jobs := range []int{1000, 10_000, 100_000} {
		var text strings.Builder
		fmt.Fprintf(&text, "until: %ds\n%sjobs:\n", jobs, itpCluster)
		for i := range jobs {
			fmt.Fprintf(&text, "  - {at: %ds, runs: %dm, user: u%d, tasks: 4, resources: {gpu: %s}}\n",
				i, 1+i%7, i%10, []string{"0.25", "0.5", "1", "2", "8"}[i%5])
		}
		b.Run(fmt.Sprintf("jobs=%d", jobs), func(b *testing.B) {
			for b.Loop() {
				run(b, load(b, text.String()), Options{})
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*jobs), "µs/job")
		})
	}
}
