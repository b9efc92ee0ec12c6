//go:build integration

package spark

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

// quickAllocation is dynamic allocation that gives executors up at once, in JVMs that start soon.
var quickAllocation = []string{
	"-c", "spark.dynamicAllocation.enabled=true", "-c", "spark.dynamicAllocation.executorIdleTimeout=1s", "-c", "spark.ui.enabled=false",
	"-c", "spark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1", "--driver-java-options", "-XX:TieredStopAtLevel=1",
}

// meeting lets an application wait for its test: meet("x") adds a line to the file x, and returns once
// x.go exists.
const meeting = `import os, time
from pyspark import SparkContext, TaskContext
here = os.getcwd()
def meet(name):
    with open(f"{here}/{name}", "a") as file:
        print("here", file=file)
    while not os.path.exists(f"{here}/{name}.go"):
        time.sleep(0.1)

def gpus(name):
    meet(name)
    return [a for device in TaskContext.get().resources().values() for a in device.addresses]

`

// awaitSparkTo is harness.Await for what takes several JVMs to start.
func awaitSparkTo(condition func() bool) {
	for range 4 {
		if harness.Await(condition) {
			return
		}
	}
}

// awaitMeeting waits until so many of an application's tasks have called meet.
func awaitMeeting(s *harness.Sandbox, app fmt.Stringer, name string, tasks int) {
	s.Helper()
	awaitSparkTo(func() bool { return strings.Count(s.Read(name), "\n") >= tasks })
	if got := strings.Count(s.Read(name), "\n"); got != tasks {
		s.Fatalf("%d of %d tasks came to %s: %+v\n%s", got, tasks, name, s.Show("1"), app)
	}
}

// heldGPUs returns the GPUs of job 1's running members.
func heldGPUs(s *harness.Sandbox) (held []string) {
	for _, a := range s.Show("1").Attempts {
		if a.Outcome == "running" && gpusOf(a) != "" {
			held = append(held, gpusOf(a))
		}
	}
	slices.Sort(held)
	return held
}

const growsAndShrinks = meeting + `spark = SparkContext()
shuffled = spark.range(1, numSlices=1).map(lambda n: (n, meet("map"))).groupByKey(1)
shuffled.count()
print(spark.range(3, numSlices=3).flatMap(lambda _: gpus("wide")).count(), "tasks had a GPU")
meet("idle")
shuffled.count()
`

func TestRealSparkGrowsWithItsBacklogAndGivesGPUsBack(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", `queues: [{name: default, capacity: "[cpus=4, memory=12Gi, gpu=2]"}, {name: owed, capacity: "[cpus=1, memory=4Gi, gpu=1]"}]`)
	startRealSpark(s, "--config", "server.yaml")
	s.StartWorker("a", "--declare", "gpu=2,3,5", "--declare", "cpus=5", "--declare", "memory=16Gi")
	s.Write("app.py", growsAndShrinks)
	app := s.Start(slices.Concat([]string{"spark-submit"}, quickAllocation, []string{
		"-c", "spark.dynamicAllocation.minExecutors=1", "-c", "spark.executor.resource.gpu.amount=1", "-c", "spark.task.resource.gpu.amount=1",
		"-c", "spark.task.maxFailures=1", "app.py", // so an eviction must not count as one
	})...)
	awaitMeeting(s, app, "map", 1)
	first := heldGPUs(s)
	expect.Equal(t, "the number of GPUs for one task", len(first), 1)
	s.Write("map.go", "")

	awaitMeeting(s, app, "wide", 3)
	expect.Equal(t, "the GPUs for three tasks", heldGPUs(s), []string{"2", "3", "5"})
	s.Start("run", "--queue", "owed", "--gpu", "1", "sh", "-c", "echo begun; "+harness.UntilReleased).Says("begun")
	other := s.Start("run", "--gpu", "1", "true").Says("job 3 waits")
	s.Write("wide.go", "")
	other.Exits(0)
	awaitMeeting(s, app, "idle", 1)
	expect.Equal(t, "the GPUs that it keeps", heldGPUs(s), first)

	s.Write("idle.go", "")
	expect.Equal(t, "stdout", app.Exits(0).Stdout(), "3 tasks had a GPU\n")
	expect.Equal(t, "the runs of the map task, whose output two executors' leaving must not lose", s.Read("map"), "here\n")
	assertNoSparkIsLeft(s)
}

const etlThenTraining = meeting + `from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder, TaskResourceRequests
def profile(amount):
    return ResourceProfileBuilder().require(ExecutorResourceRequests().resource("gpu", amount)).require(TaskResourceRequests().resource("gpu", 1)).build

print("etl on", sc.range(1, numSlices=1).flatMap(lambda _: gpus("etl")).collect())
print("training on", sc.range(1, numSlices=1).flatMap(lambda _: gpus("training")).withResources(profile(1)).collect())
sc.range(1, numSlices=1).withResources(profile(8)).collect()
`

// The application is run from the Python shell, which saves starting another Spark for that.
func TestRealSparkHoldsNoGPUUntilAProfileAsks(t *testing.T) {
	s := harness.New(t)
	startRealSpark(s)
	s.StartWorker("a", "--declare", "gpu=5,", "--declare", "cpus=4", "--declare", "memory=16Gi")
	s.Write("app.py", etlThenTraining)
	shell := s.StartOnScreen(append([]string{"pyspark"}, quickAllocation...)...)
	awaitSparkTo(func() bool { return strings.Contains(shell.String(), ">>>") })
	shell.Expect(">>>").Press(`exec(open("app.py").read())` + "\r")
	awaitMeeting(s, shell, "etl", 1)
	expect.Equal(t, "the GPUs during the first stage", heldGPUs(s), nil)
	s.Write("etl.go", "")

	awaitMeeting(s, shell, "training", 1)
	expect.Equal(t, "the GPUs during the second", heldGPUs(s), []string{"5"})
	s.Write("training.go", "")
	shell.Expect("etl on []").Expect("training on ['5']").Expect("ResourceProfile 2 cannot have executors").Expect("needs 8 GPUs")
	shell.Expect("Traceback").Expect(">>>").Press("exit(7)\r").Ends(7)
	assertNoSparkIsLeft(s)
}
