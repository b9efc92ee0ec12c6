package spark

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/e2e/harness"
)

// sparkGPUs asks for a GPU for the driver, one for each of two executors, and half of one for each task.
var sparkGPUs = []string{
	"spark-submit", "--num-executors", "2", "-c", "spark.driver.resource.gpu.amount=1",
	"-c", "spark.executor.resource.gpu.amount=1", "-c", "spark.task.resource.gpu.amount=0.5",
}

func gpusOf(a harness.Attempt) string {
	return strings.Join(slices.Sorted(maps.Keys(a.Devices["gpu"])), ",")
}

func assertNoSparkIsLeft(s *harness.Sandbox) {
	s.Helper()
	for _, command := range harness.ProcessesIn(s.Dir) {
		if strings.Contains(command, "allot-spark-") || strings.Contains(command, "pyspark") {
			s.Errorf("still running: %.300s", command)
		}
	}
	for _, name := range s.List("tmp") {
		if strings.HasPrefix(name, "allot-spark-") {
			s.Errorf("the folder %s is left", name)
		}
	}
}

func newSparkSandbox(t *testing.T, application string) *harness.Sandbox {
	s := harness.New(t)
	installSparkStandIn(s)
	s.Write("app.py", application)
	s.Allot("up", "--declare", "gpu=2,3,5", "--declare", "cpus=5", "--declare", "memory=16Gi")
	return s
}

// startApplication submits an application that prints its arguments, and exits with 7 once it is released.
func startApplication(t *testing.T) (s *harness.Sandbox, submit *harness.Process, driver, master sparkProcess, workers []sparkProcess) {
	s = newSparkSandbox(t, `printf '[%s]' "$@"; `+harness.UntilReleased+`; exit 7`)
	s.Write("spark/conf/spark-defaults.conf", "spark.hadoop.password hunter2\nspark.master yarn\n")
	s.Write("spark/conf/spark-env.sh", "SPARK_EXECUTOR_MEMORY=2g SPARK_LOCAL_IP=0.0.0.0 SPARK_MASTER_OPTS=-Dx CUDA_VISIBLE_DEVICES=0,1,2")
	args := []string{"app.py", "{index}", "{{index}}", "", "a b", "--json"}
	submit = s.Start(slices.Concat(sparkGPUs, []string{"--class", "Main"}, args)...).Says("[--json]")
	workers = []sparkProcess{awaitSpark(s, "Worker-1-1"), awaitSpark(s, "Worker-2-1")}
	return s, submit, awaitSpark(s, "Submit-0-1"), awaitSpark(s, "Master-0-1"), workers
}

func TestEachSparkProcessGetsItsGPUAndItsSettings(t *testing.T) {
	s, _, driver, master, workers := startApplication(t)
	url := "spark://127.0.0.1:" + master.flag("--port")
	attempts := s.Show("1").Attempts
	for rank, p := range []sparkProcess{driver, workers[0], workers[1]} {
		component := map[bool]string{true: "driver", false: "worker"}[rank == 0]
		want := fmt.Sprintf(`[{"id":{"componentName":"spark.%s","resourceName":"gpu"},"addresses":[%q]}]`, component, gpusOf(attempts[rank]))
		if p.Resources != want || !slices.Contains(p.Args, url) {
			t.Errorf("rank %d has %s and %q, want %s and %s", rank, p.Resources, p.Args, want, url)
		}
		for _, prefix := range []string{"CUDA_VISIBLE_DEVICES=", "RANK=", "PET_", "SPARK_MASTER_OPTS=", "SPARK_LOCAL_IP=0"} {
			if slices.ContainsFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, prefix) }) {
				t.Errorf("rank %d has %s", rank, prefix)
			}
		}
	}
	if got := []string{workers[0].flag("--cores"), workers[0].flag("--memory"), driver.flag("--class"), driver.Conf["spark.hadoop.password"],
		master.Conf["spark.master.rest.enabled"]}; !slices.Equal(got, []string{"2", "2048m", "Main", "hunter2", "false"}) {
		t.Errorf("Spark was given %q", got)
	}
}

func TestSparkProcessesShareASecretThatShowsNowhere(t *testing.T) {
	s, submit, driver, master, workers := startApplication(t)
	secret := driver.Conf["spark.authenticate.secret"]
	for _, p := range append(workers, driver, master) {
		if p.Conf["spark.authenticate"] != "true" || p.Conf["spark.authenticate.secret"] != secret || p.Modes[0] != 0o600 || p.Modes[1] != 0o700 {
			t.Errorf("%q has %v, in a file and folder of modes %v", p.Args, p.Conf, p.Modes)
		}
	}
	visible := fmt.Sprint(harness.ProcessesIn(s.Dir), s.Allot("show", "1"), s.Allot("show", "1", "--json"), submit, driver.Env, master.Env, workers[0].Env)
	if len(secret) < 20 || strings.Contains(visible, secret) || strings.Contains(visible, "hunter2") {
		t.Errorf("the secret %q or a password shows in %s", secret, visible)
	}
}

func TestALostExecutorIsReplacedByItself(t *testing.T) {
	s, _, driver, _, workers := startApplication(t)
	s.Crash(workers[0].Pid)
	if replacement := awaitSpark(s, "Worker-1-2"); replacement.Resources != workers[0].Resources || !harness.Alive(workers[1].Pid) || !harness.Alive(driver.Pid) {
		t.Errorf("the executor was not replaced by itself: %v", s.Show("1"))
	}
}

func TestSparkSubmitEndsWithTheDriversOutputAndExitCode(t *testing.T) {
	s, submit, _, _, _ := startApplication(t)
	s.Release()
	if diff := cmp.Diff("[{index}][{{index}}][][a b][--json]", submit.Exits(7).Says("--master yarn").Stdout()); diff != "" {
		t.Errorf("stdout (-want +got):\n%s", diff)
	}
	if got := s.Allot("logs", "1.2"); got != "from an executor\n" {
		t.Errorf("an executor's log is %q", got)
	}
	assertNoSparkIsLeft(s)
}

func TestEachSparkJobHasASecretOfItsOwn(t *testing.T) {
	s := newSparkSandbox(t, "")
	secret := func() string {
		s.Allot("spark-submit", "app.py")
		return awaitSpark(s, "Submit-0-1").Conf["spark.authenticate.secret"]
	}
	if first, second := secret(), secret(); first == second {
		t.Error("two jobs have one secret")
	}
}

func TestADriverWithNoGPUSeesNone(t *testing.T) {
	s := newSparkSandbox(t, "")
	s.Allot("spark-submit", "app.py")
	driver := awaitSpark(s, "Submit-0-1")
	if !slices.Contains(driver.Env, "CUDA_VISIBLE_DEVICES=") {
		t.Errorf("a driver with no GPU sees some: %q", driver.Env)
	}
}

func TestARenumberedExecutorKnowsItsGPUAsZero(t *testing.T) {
	s := newSparkSandbox(t, `echo begun; `+harness.UntilReleased)
	s.Start(slices.Concat(sparkGPUs, []string{"-c", "spark.allot.renumberGpus=true", "app.py"})...).Says("begun")
	worker := awaitSpark(s, "Worker-1-1")
	if own := gpusOf(s.Show("1").Attempts[1]); !strings.Contains(worker.Resources, `["0"]`) || !slices.Contains(worker.Env, "CUDA_VISIBLE_DEVICES="+own) {
		t.Errorf("renumbered, GPU %s is %s with %q", own, worker.Resources, worker.Env)
	}
}

func TestAnInterruptedSubmitLeavesNoSpark(t *testing.T) {
	s, submit, _, _, _ := startApplication(t)
	submit.Signal(syscall.SIGINT)
	submit.Exits(1).Says("job 1 was cancelled")
	assertNoSparkIsLeft(s)
}

func TestAnApplicationThatNeedsAllExecutorsIsEvictedWhole(t *testing.T) {
	s := harness.New(t)
	installSparkStandIn(s)
	s.Write("app.py", `echo "attempt $ALLOT_ATTEMPT"; test $ALLOT_ATTEMPT = 2 || exec sleep 1000`)
	s.Write("server.yaml", "queues: [{name: etl, capacity: 100%, preempt_by_priority: true}]")
	s.Allot("up", "--config", "server.yaml", "--declare", "gpu=3", "--declare", "cpus=5", "--declare", "memory=16Gi")
	submit := s.Start(slices.Concat(sparkGPUs, []string{"--queue", "etl", "-c", "spark.scheduler.minRegisteredResourcesRatio=1", "app.py"})...).Says("attempt 1")
	urgent := s.Start("run", "--queue", "etl", "--priority", "9", "--gpu", "1", "sh", "-c", "echo begun; "+harness.UntilReleased).Says("begun")
	s.Await("the whole gang to be evicted", func() bool { return s.Show("1").Counts.Waiting == 3 })
	assertNoSparkIsLeft(s)
	s.Release()
	urgent.Exits(0)
	submit.Exits(0).Says("attempt 2")
}

func TestAnApplicationRunsWithSomeExecutorsAndOutlivesThem(t *testing.T) {
	s := harness.New(t)
	installSparkStandIn(s)
	s.Write("app.py", harness.UntilReleased+`; echo "attempt $ALLOT_ATTEMPT"`)
	s.Write("server.yaml", "queues: [{name: etl, capacity: \"[cpus=3, memory=8Gi]\"}, {name: train, capacity: \"[cpus=2, memory=8Gi, gpu=2]\"}]")
	s.Allot("up", "--config", "server.yaml", "--declare", "gpu=2", "--declare", "cpus=5", "--declare", "memory=16Gi")
	submit := s.Start("spark-submit", "--queue", "etl", "--num-executors", "3", "-c", "spark.executor.resource.gpu.amount=1", "app.py")
	awaitSpark(s, "Worker-1-1")
	awaitSpark(s, "Worker-2-1")
	if counts := s.Show("1").Counts; counts.Running != 3 || counts.Waiting != 1 {
		t.Fatalf("with room for two of three executors, its tasks are %+v", counts)
	}
	s.Allot("run", "--queue", "train", "--gpu", "2", "true")
	awaitSpark(s, "Worker-1-2")
	awaitSpark(s, "Worker-2-2")
	s.Release()
	submit.Exits(0).Says("attempt 1")
}

func TestDynamicAllocationIsRefusedByNameWhereItsMasterDoesNotCompile(t *testing.T) {
	s := newSparkSandbox(t, "")
	s.Write("spark/bin/spark-class", "#!/bin/sh\necho no such class; exit 1")
	s.Start("spark-submit", "-c", "spark.dynamicAllocation.enabled=true", "app.py").Exits(1).
		Says("spark.dynamicAllocation.enabled cannot work with the Spark in").Says("no such class")
	assertNoSparkIsLeft(s)
}

func TestAMasterThatFailsToStartIsReported(t *testing.T) {
	s := newSparkSandbox(t, "")
	s.Write("spark/bin/spark-class", "#!/bin/sh\necho UnsupportedClassVersionError; exit 3")
	s.Start("spark-submit", "app.py").Exits(1).Says("the Spark master did not start: it ended with exit status 3\nUnsupportedClassVersionError")
	assertNoSparkIsLeft(s)
}
