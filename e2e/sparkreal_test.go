//go:build integration

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// startRealSpark needs Java on PATH, and the spark-submit of a Python with pyspark.
func (s *sandbox) startRealSpark() {
	path, err := exec.LookPath("spark-submit")
	s.check(err)
	s.env = append(s.env, "PYSPARK_PYTHON="+filepath.Join(filepath.Dir(path), "python3"))
	s.startServer()
}

// strayThread goes on after its Spark has stopped, and leaves a thread that the JVM would wait for.
const strayThread = `import time
from pyspark import SparkContext
spark = SparkContext()
timer = spark._jvm.java.util.Timer("stray", False)
spark.stop()
time.sleep(2)
print("saved the results")
`

func TestRealSparkEndsWithItsApplication(t *testing.T) {
	s := newSandbox(t)
	s.startRealSpark()
	s.startWorker("a", "--declare", "cpus=4", "--declare", "memory=8Gi")
	s.write("app.py", strayThread)
	submit := s.start("spark-submit", "--num-executors", "1", "-c", "spark.scheduler.minRegisteredResourcesRatio=0",
		"--driver-java-options", "-XX:TieredStopAtLevel=1", "app.py")
	submit.says("saved the results").exits(0)
	s.assertNoSparkIsLeft()
}

// TestRealSpark ends with a barrier stage, after which Spark 3.5.5 leaves a thread behind.
func TestRealSpark(t *testing.T) {
	s := newSandbox(t)
	s.startRealSpark()
	s.startWorker("a", "--declare", "gpu=2,3", "--declare", "cpus=4", "--declare", "memory=8Gi")
	s.startWorker("b", "--declare", "gpu=5,", "--declare", "cpus=4", "--declare", "memory=8Gi")
	rest := []string{
		"-c", "spark.scheduler.maxRegisteredResourcesWaitingTime=5m", "-c", "spark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1",
		"--driver-java-options", "-XX:TieredStopAtLevel=1", filepath.Join(examples, "spark_gpus.py"),
	}
	first := s.start(slices.Concat(sparkGPUs, rest)...)
	s.await("the first application", func() bool { return s.command("show", "1").Run() == nil })
	second := s.start(slices.Concat(sparkGPUs, []string{"--num-executors", "1"}, rest)...).says("job 2 waits")
	if one, two := s.show("1"), s.show("2"); one.Counts.Running != 3 || len(two.Attempts) > 0 {
		t.Fatalf("the second application is not waiting for the first: %+v, %+v", one, two)
	}

	for i, submit := range []*process{first, second} {
		select {
		case <-submit.exited:
		case <-time.After(4 * patience): // many JVMs start
		}
		got := map[string]int{}
		for line := range strings.Lines(submit.exits(0).stdout()) {
			_, place, _ := strings.Cut(strings.TrimSpace(line), " on ")
			got[strings.Fields(line)[0]+" on "+place]++
		}
		want := map[string]int{}
		for _, attempt := range s.show(fmt.Sprint(i + 1)).Attempts {
			place := fmt.Sprintf(" on %s has GPU %s", attempt.Node, attempt.gpus())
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
	s.assertNoSparkIsLeft()
}
