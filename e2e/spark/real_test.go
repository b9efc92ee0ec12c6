//go:build integration

package spark

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/e2e/harness"
)

// startRealSpark needs Java on PATH, and the spark-submit of a Python with pyspark.
func startRealSpark(s *harness.Sandbox, serverFlags ...string) {
	path, err := exec.LookPath("spark-submit")
	s.Check(err)
	s.Env = append(s.Env, "PYSPARK_PYTHON="+filepath.Join(filepath.Dir(path), "python3"))
	s.StartServer(serverFlags...)
}

// lingeringThread goes on after its Spark has stopped, and leaves a thread that the JVM would wait for.
const lingeringThread = `import time
from pyspark import SparkContext
spark = SparkContext()
timer = spark._jvm.java.util.Timer("stray", False)
spark.stop()
time.sleep(2)
print("saved the results")
`

func TestRealSparkEndsWithItsApplication(t *testing.T) {
	s := harness.New(t)
	startRealSpark(s)
	s.StartWorker("a", "--declare", "cpus=4", "--declare", "memory=8Gi")
	s.Write("app.py", lingeringThread)
	submit := s.Start("spark-submit", "--num-executors", "1", "-c", "spark.scheduler.minRegisteredResourcesRatio=0",
		"--driver-java-options", "-XX:TieredStopAtLevel=1", "app.py")
	submit.Says("saved the results").Exits(0)
	assertNoSparkIsLeft(s)
}

// TestRealSparkRunsEachTaskOnItsExecutorsGPU ends with a barrier stage, after which Spark 3.5.5 leaves a thread behind.
func TestRealSparkRunsEachTaskOnItsExecutorsGPU(t *testing.T) {
	s := harness.New(t)
	startRealSpark(s)
	s.StartWorker("a", "--declare", "gpu=2,3", "--declare", "cpus=4", "--declare", "memory=8Gi")
	s.StartWorker("b", "--declare", "gpu=5,", "--declare", "cpus=4", "--declare", "memory=8Gi")
	rest := []string{
		"-c", "spark.scheduler.maxRegisteredResourcesWaitingTime=5m", "-c", "spark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1",
		"--driver-java-options", "-XX:TieredStopAtLevel=1", harness.InProject("examples/spark_gpus.py"),
	}
	first := s.Start(slices.Concat(sparkGPUs, rest)...)
	s.Await("the first application", func() bool { return s.Command("show", "1").Run() == nil })
	second := s.Start(slices.Concat(sparkGPUs, []string{"--num-executors", "1"}, rest)...).Says("job 2 waits")
	if one, two := s.Show("1"), s.Show("2"); one.Counts.Running != 3 || len(two.Attempts) > 0 {
		t.Fatalf("the second application is not waiting for the first: %+v, %+v", one, two)
	}

	for i, submit := range []*harness.Process{first, second} {
		select {
		case <-submit.Exited:
		case <-time.After(4 * harness.Patience): // many JVMs start
		}
		got := map[string]int{}
		for line := range strings.Lines(submit.Exits(0).Stdout()) {
			_, place, _ := strings.Cut(strings.TrimSpace(line), " on ")
			got[strings.Fields(line)[0]+" on "+place]++
		}
		want := map[string]int{}
		for _, attempt := range s.Show(fmt.Sprint(i + 1)).Attempts {
			place := fmt.Sprintf(" on %s has GPU %s", attempt.Node, gpusOf(attempt))
			if attempt.Task == 0 {
				want["driver"+place] = 1
			} else {
				want["plain"+place], want["barrier"+place] = 2, 2
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("tasks by place (-want +got):\n%s\n%s", diff, submit)
		}
	}
	assertNoSparkIsLeft(s)
}
