package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

const poolFile = `
pools:
  - name: shared
    engine: Kubernetes
    worker: {cpus: 16, memory: 64G, gpu: 2, gpu_model: A100, gpu_memory: 80Gi}
    worker_args: [--label disk=ssd, --declare, cpus=32, "--label=site=room 1"]
    max_workers: 10
    run_as: worker
    submitters: ["@research"]
    idle: 1m
    server_url: a.example:7420, https://b.example:7420
    kubernetes: {namespace: ml, image: IMAGE, allot_image: IMAGE, pod_spec: {}}
`

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestPool(t *testing.T) {
	server, err := parseServer("s.yaml", []byte(poolFile))
	if err != nil {
		t.Fatal(err)
	}
	got := server.Pools[0]
	equal(t, "the pool", Pool{
		Name: "shared", Partition: "shared", Engine: got.Engine, AsWorker: true, ServerURL: "https://a.example:7420,https://b.example:7420",
		Policy: pool.Policy{MaxWorkers: 10, Idle: time.Minute, StartTimeout: 10 * time.Minute},
		Size:   pool.Size{CPUs: 16 * resource.One, Memory: 64 << 10, Devices: []pool.Devices{{Name: resource.GPU, Count: 2}}},
		Args: []string{"--label", "disk=ssd", "--declare", "cpus=32", "--label=site=room 1",
			"--borrowed=cpus=32,memory=64Gi,gpu=2", "--give-up-after=10m0s", "--as-worker"},
	}, got)
	equal(t, "the core's part", state.Pool{
		Name: "shared", Partition: "shared", MaxWorkers: 10, Submitters: &queue.ACL{Groups: []string{"research"}},
		Labels: map[string]string{"disk": "ssd", "site": "room 1"},
		Worker: resource.Capacity{CPUs: 32 * resource.One, Memory: 64 << 10, Devices: []resource.Device{
			{Name: resource.GPU, Address: "0", Model: "A100", Memory: 80 << 10}, {Name: resource.GPU, Address: "1", Model: "A100", Memory: 80 << 10},
		}},
	}, server.Sched.Pools[0])
}

func TestAPoolsWorkerSize(t *testing.T) {
	const (
		mesos    = "mesos: {master: 'm:5050'}"
		executor = "spark.executor.cores 4\r\nspark.executor.memory=8g\r\nspark.executor.resource.gpu.amount 2\r\n" +
			"spark.executor.resource.gpu.vendor amd.com\r\nspark.executor.resource.gpu.discoveryScript /opt/gpus.sh\r\n"
		script = "--conf=spark.worker.resource.gpu.amount=2 --conf=spark.worker.resource.gpu.discoveryScript=/opt/gpus.sh "
	)
	gpus := []pool.Devices{{Name: resource.GPU, Count: 2, Vendor: "amd.com"}}
	for _, c := range []struct {
		keys, properties string
		asked            pool.Size
		args             string
	}{
		{mesos + ", worker: {cpus: 2, memory: 100MB}", "", pool.Size{CPUs: 2 * resource.One, Memory: 484}, "--borrowed=cpus=2,memory=100Mi"},
		{mesos + ", spark_properties: spark.conf", "spark.executor.cores 2\nspark.executor.memory 100m", pool.Size{CPUs: 2 * resource.One, Memory: 484}, "--borrowed=cpus=2,memory=100Mi"},
		{mesos + ", worker: {memory: 4Gi}", "", pool.Size{CPUs: resource.One, Memory: 4505}, "--borrowed=cpus=1,memory=4Gi"},
		{"engine: slurm, worker: {}", "", pool.Size{CPUs: resource.One}, "--borrowed=cpus=1,memory=1Gi"},
		{"engine: slurm, spark_properties: spark.conf", executor, pool.Size{CPUs: 4 * resource.One, Memory: 9011, Devices: gpus}, script + "--borrowed=cpus=4,memory=9011Mi,gpu=2"},
		{"engine: slurm, spark_properties: spark.conf, worker: {cpus: 8}", executor, pool.Size{CPUs: 8 * resource.One, Memory: 9011, Devices: gpus}, script + "--borrowed=cpus=8,memory=9011Mi,gpu=2"},
		{mesos + ", spark_properties: spark.conf", executor + "spark.mesos.executor.memoryOverhead 1024", pool.Size{CPUs: 4 * resource.One, Memory: 9216, Devices: gpus}, script + "--borrowed=cpus=4,memory=8Gi,gpu=2"},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "spark.conf"), []byte("\ufeff"+c.properties), 0o600); err != nil {
			t.Fatal(err)
		}
		server, err := parseServer(filepath.Join(dir, "s.yaml"), []byte("pools: [{name: p, max_workers: 1, "+c.keys+"}]"))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, c.keys, c.asked, server.Pools[0].Size)
		equal(t, c.keys, c.args+" --give-up-after=10m0s", strings.Join(server.Pools[0].Args, " "))
	}
}

func TestAPodsDeadlineIsItsWorkersLifetime(t *testing.T) {
	server, err := parseServer("s.yaml", []byte(strings.Replace(poolFile, "pod_spec: {}", "pod_spec: {activeDeadlineSeconds: 3600, containers: [{workingDir: /}]}", 1)))
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "the lifetime", time.Hour, server.Sched.Pools[0].Lifetime)
}

func TestTasksRunAsRootOnlyIfThatIsAskedForByName(t *testing.T) {
	for keys, refused := range map[string]bool{
		"run_as: worker, slurm: {user: root}":              false,
		"run_as: worker, engine: slurm":                    os.Geteuid() == 0,
		"run_as: worker, mesos: {master: m}":               os.Geteuid() == 0,
		"run_as: worker, mesos: {master: m, user: nobody}": false,
		"run_as: submitter, engine: slurm":                 false,
	} {
		_, err := parseServer("s.yaml", []byte("pools: [{name: p, max_workers: 1, worker: {}, submitters: [u], "+keys+"}]"))
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "or user: root if that is meant") {
			t.Errorf("%s: got %v", keys, err)
		}
	}
}

func TestMistakesInPools(t *testing.T) {
	const good = "name: p, engine: slurm, max_workers: 1, worker: {gpu: 1}"
	with := func(old, replacement string) string { return "{" + strings.Replace(good, old, replacement, 1) + "}" }
	and := func(keys string) string { return "{" + good + ", " + keys + "}" }
	for text, want := range map[string]string{
		with("name: p, ", ""):                   "a pool needs the key name",
		with("name: p", "name: My_Pool"):        `name: "My_Pool" cannot begin the names of pods`,
		with("max_workers: 1, ", ""):            "a pool needs the key max_workers",
		with("workers: 1", "workers: -1"):       `max_workers: "-1" is not a whole number from 0 to 10000`,
		with("engine: slurm, ", ""):             "a pool needs the key engine",
		with("slurm", "slrum"):                  `engine: "slrum" is not an engine: did you mean "slurm"?`,
		with(", worker: {gpu: 1}", ""):          "a pool needs the size of its workers",
		with("gpu: 1", "gpu: 0.5"):              "gpu: an engine lends whole devices",
		with("gpu: 1", "gpu: 5000"):             "worker: a node has at most 4096 devices",
		with("gpu: 1", "cpus: 0"):               "cpus: a worker needs more than 0",
		with("gpu: 1", "memory: 64"):            "memory: the size 64 has no unit",
		and("gpu: 2"):                           "gpu belongs under worker",
		and("mesos: {}"):                        "this pool's engine is slurm, so it takes no mesos block",
		and("run_as: worker"):                   "run_as: worker lets a pool's users reach each other's tasks",
		and("run_as: root"):                     "run_as: write submitter or worker",
		and("idle: 5"):                          "idle: ",
		and("start_timeout: 0s"):                "start_timeout: the least is 1s",
		and("server_url: 'http://a:7420'"):      "server_url: write https://HOST:PORT",
		and("spark_properties: /nowhere/x"):     "spark_properties: properties file: ",
		and("worker_args: [--partition, x]"):    "worker_args: --partition is the pool's to set",
		and("worker_args: [--allow-users=a]"):   "worker_args: --allow-users is the pool's to set: use its key submitters",
		and("worker_args: [--declare, gpu=-1]"): `worker_args: --declare "gpu=-1"`,
		and("worker_args: [--label, x]"):        "worker_args: --label x: write KEY=VALUE",
		and("worker_args: [label]"):             `worker_args: "label" is not a flag`,
		and("idle: 1s") + ", " + and(""):        "two pools are named p",
		"p":                                     "pools takes keys with values",
	} {
		_, err := parseServer("s.yaml", []byte("pools: ["+text+"]"))
		yamltest.ExpectMistakes(t, err, "s.yaml:1: "+want)
	}
}

func FuzzPool(f *testing.F) {
	f.Add(poolFile)
	f.Add("pools: [{name: p, engine: slurm, max_workers: 1, worker: {gpu: 1}, worker_args: --declare gpu=a,b -h}]")
	f.Fuzz(func(t *testing.T, text string) {
		yamltest.SkipIfItNamesAFile(t, text)
		server, err := parseServer("in.yaml", []byte(text))
		if err != nil {
			yamltest.ExpectPlace(t, err)
		}
		for _, p := range server.Sched.Pools {
			if p.Name == "" || p.Worker.Validate() != nil {
				t.Errorf("accepted %+v", p)
			}
		}
	})
}

func TestPoolsThatLeaveThingsToTheirEngine(t *testing.T) {
	server, err := parseServer("s.yaml", []byte(`listen: 127.0.0.1:7420
pools:
  - {name: a, max_workers: 1, worker: {gpu: 1}, slurm: {user: u1}}
  - {name: b, max_workers: 1, worker: {memory: 2Gi}, slurm: {user: root}}
  - {name: c, max_workers: 1, worker: {gpu: 1}, mesos: {master: m, user: u2}}
`))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for i, p := range server.Sched.Pools {
		got = append(got, fmt.Sprint("asks for ", server.Pools[i].Size.Memory, ", offers ", p.Worker.Memory, " to ", p.Users))
	}
	expect.Equal(t, "pools", got, []string{"asks for 0Mi, offers 1Gi to [u1]", "asks for 2Gi, offers 2Gi to []", "asks for 1408Mi, offers 1Gi to [u2]"})
}
