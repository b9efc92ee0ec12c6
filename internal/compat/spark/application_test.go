package spark

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

// confOf makes settings of KEY=VALUE words, with "spark." before each.
func confOf(settings string) Conf { return confUnder("spark.", settings) }

func confUnder(prefix, settings string) Conf {
	conf := Conf{}
	for setting := range strings.FieldsSeq(settings) {
		key, value, _ := strings.Cut(setting, "=")
		conf[prefix+key] = value
	}
	return conf
}

func application(settings string) (*Application, error) {
	return Submission{Conf: confOf(settings), Command: []string{"app.py"}}.Application()
}

func mustApplication(t *testing.T, settings string) (*Application, Conf) {
	t.Helper()
	app, err := application(settings)
	if err != nil {
		t.Fatalf("%s: %v", settings, err)
	}
	var plan Plan
	text, err := app.Plan()
	if err != nil || json.Unmarshal([]byte(text), &plan) != nil {
		t.Fatalf("%s: the plan is %q: %v", settings, text, err)
	}
	return app, plan.Conf
}

func TestPrecedence(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "spark-defaults.conf"), []byte("spark.executor.cores 2"), 0o644); err != nil {
		t.Fatal(err)
	}
	file, extra, empty := saved(t, "spark.executor.cores 3"), saved(t, "spark.executor.cores 4"), saved(t, "")
	for args, want := range map[string]string{
		"--properties-file " + empty: "1",
		"":                           "2",
		"--load-spark-defaults --properties-file " + empty:                "2",
		"--load-spark-defaults --properties-file " + file:                 "3",
		"--extra-properties-file " + extra + " --properties-file=" + file: "4",
		"-c spark.executor.cores=5 --extra-properties-file " + extra:      "5",
		"--executor-cores 6 --conf=spark.executor.cores=5":                "6",
		"--executor-cores 6 --executor-cores 7":                           "7",
	} {
		set := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags := BindFlags(set)
		if err := set.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		got, err := flags.Submission(Install{Env: Env{"SPARK_CONF_DIR": dir, "SPARK_EXECUTOR_CORES": "1"}}, nil)
		if cores := got.Conf["spark.executor.cores"]; err != nil || cores != want {
			t.Errorf("%s: got %s cores and %v, want %s", args, cores, err, want)
		}
	}
}

func TestExecutorRole(t *testing.T) {
	for settings, want := range map[string]string{
		"":                                   "2 of cpus=1 memory=1408Mi",
		"task.cpus=4 executor.instances=3":   "3 of cpus=4 memory=1408Mi",
		"executor.cores=4 cores.max=14":      "3 of cpus=4 memory=1408Mi",
		"executor.instances=9 cores.max=5":   "5 of cpus=1 memory=1408Mi",
		"executor.instances=3 cores.max=5":   "3 of cpus=1 memory=1408Mi",
		"dynamicAllocation.minExecutors=5":   "2 of cpus=1 memory=1408Mi",
		"executor.memory=10G":                "2 of cpus=1 memory=11Gi",
		"executor.memoryOverhead=512":        "2 of cpus=1 memory=1536Mi",
		"executor.minMemoryOverhead=1GB":     "2 of cpus=1 memory=2Gi",
		"executor.memoryOverheadFactor=.999": "2 of cpus=1 memory=2046Mi",
		"executor.pyspark.memory=640m":       "2 of cpus=1 memory=2Gi",
		"memory.offHeap.size=1g":             "2 of cpus=1 memory=1408Mi",

		"memory.offHeap.size=671088640 memory.offHeap.enabled=true":                            "2 of cpus=1 memory=2Gi",
		"dynamicAllocation.minExecutors=5 dynamicAllocation.enabled=true executor.instances=0": "5 of cpus=1 memory=1408Mi",
		"executor.resource.gpu.amount=2 task.resource.gpu.amount=.25 task.cpus=2":              "2 of cpus=16 memory=1408Mi gpu=2",
	} {
		app, _ := mustApplication(t, settings)
		role := app.Roles()[1]
		role.Resources.Memory -= DaemonMemory
		if got := fmt.Sprintf("%d of %s", role.Initial(), role.Resources); got != want {
			t.Errorf("%s: got %s, want %s", settings, got, want)
		}
	}
}

func TestOlderKeys(t *testing.T) {
	for i, component := range []string{"driver", "executor"} {
		prefix := component + ".resource.gpu."
		for settings, warned := range map[string][]string{
			"*count=2":                            nil,
			"*count=2 *addresses=4,5":             {"addresses only says"},
			"*addresses=4,5":                      {"addresses only says"},
			"*amount=2 *count=3 *addresses=4,4,x": {"addresses is ignored", "count is ignored"},
		} {
			app, conf := mustApplication(t, strings.ReplaceAll(settings, "*", prefix))
			if got := app.Roles()[i].Resources.Device("gpu"); got.Wholes() != 2 || conf["spark."+prefix+"amount"] != "2" ||
				conf.has("spark."+prefix+"count") || conf.has("spark."+prefix+"addresses") || len(app.Warnings) != len(warned) {
				t.Fatalf("%s %s: got %s GPUs, %v and %q", component, settings, got, conf, app.Warnings)
			}
			for j, want := range warned {
				if !strings.HasPrefix(app.Warnings[j], "spark."+prefix+want) {
					t.Errorf("%s %s: got the warning %q, want %q", component, settings, app.Warnings[j], want)
				}
			}
		}
		_, err := application(prefix + "count=3 " + prefix + "addresses=0,1")
		expect.Error(t, err, "spark."+prefix+"count is 3, but spark."+prefix+"addresses lists 2")
	}
}

func TestUnhonouredSettings(t *testing.T) {
	for setting, warned := range map[string]bool{
		"shuffle.service.enabled=false":               false,
		"shuffle.service.enabled=true":                true,
		"driver.host=hush":                            true,
		"driver.resourcesFile=hush":                   true,
		"authenticate=false":                          true,
		"authenticate.secret=hush":                    true,
		"master.rest.enabled=true":                    true,
		"executorEnv.ROCR_VISIBLE_DEVICES=0":          true,
		"executorEnv.CUDA_VISIBLE_DEVICES=0":          true,
		"executor.resource.gpu.discoveryScript=hush":  true,
		"yarn.executor.resource.yarn.io/gpu.amount=1": true,
		"kubernetes.container.image=hush":             true,
		"allot.renumberGPUs=true":                     true,
		"yarn.queue=a":                                false,
	} {
		app, conf := mustApplication(t, "executor.resource.gpu.amount=1 "+setting)
		key, value, _ := strings.Cut("spark."+setting, "=")
		got := strings.Join(app.Warnings, "\n")
		if conf[key] == value || strings.HasPrefix(got, key+" is ignored") != warned || strings.Contains(got, "hush") {
			t.Errorf("%s: Spark gets %q, with the warnings %q", setting, conf[key], got)
		}
	}
}

func TestOtherSettingsPass(t *testing.T) {
	const settings = "sql.shuffle.partitions=8 ui.port=4050 driver.port=7000 authenticate.enableSaslEncryption=true app.name=a"
	app, conf := mustApplication(t, settings)
	for key, want := range confOf(settings) {
		if conf[key] != want || len(app.Warnings) > 0 {
			t.Errorf("%s is %q, want %q; warnings: %q", key, conf[key], want, app.Warnings)
		}
	}
}

func TestImpossibleSettings(t *testing.T) {
	for settings, want := range map[string]string{
		"executor.cores=2 task.cpus=4":    "spark.task.cpus is 4, but spark.executor.cores is only 2",
		"task.resource.gpu.amount=0.5":    "an executor has none: set spark.executor.resource.gpu.amount to 1 or more",
		"driver.resource.gpu.amount=0.5":  `spark.driver.resource.gpu.amount is "0.5", which is not a whole number`,
		"driver.resource.gpu.amount=9999": "a node has at most 4096 devices",
		"driver.cores=0":                  `spark.driver.cores is "0"`,
		"driver.memory=2048":              "has no unit: write 2048m or 2048g",
		"executor.memory=1.5g":            "write 1536m",
		"executor.memoryOverheadFactor=0": "write a number above 0",
		"memory.offHeap.enabled=true":     "spark.memory.offHeap.size must be",
		"executor.instances=0":            `spark.executor.instances is "0"`,
		"executor.instances=10000":        "spark.executor.instances makes 10000 executors",
		"yarn.priority=high":              `spark.yarn.priority is "high"`,

		"executor.resource.gpu.amount=4 task.resource.gpu.amount=1e-300": "set spark.executor.cores",
	} {
		_, err := application(settings)
		expect.Error(t, err, want)
	}
	app, _ := application("long=" + strings.Repeat("x", 128<<10))
	_, err := app.Plan()
	expect.Error(t, err, "limit of 127 KiB")
}

func TestPropertiesAreWrittenAsRead(t *testing.T) {
	want := Conf{"spark.a": `=x\y: #z ${spark.a}`, "spark.b c": "é\n\tnext", "spark.d": "", "spark.e": "\r\n", "spark.f": `C:\`}
	text, err := want.Properties()
	got, _ := ParseProperties(text)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func FuzzApplication(f *testing.F) {
	f.Add("executor.cores=4 executor.resource.gpu.count=2 task.resource.gpu.amount=5e-1d cores.max=9")
	f.Add("n=2 task.cpus=${spark.n} executor.memory=1t executor.memoryOverheadFactor=0.3 driver.resource.fpga.addresses=a,b")
	f.Add("dynamicAllocation.enabled=true dynamicAllocation.minExecutors=3 dynamicAllocation.executorIdleTimeout=2min cores.max=2")
	f.Fuzz(func(t *testing.T, settings string) {
		app, err := application(settings)
		if err != nil {
			return
		}
		stage := job.NewStage("main")
		stage.Gang, stage.Roles = true, app.Roles()
		if err := (&job.Spec{Stages: []job.Stage{stage}}).Validate(); err != nil || app.Slots.Count < 1 {
			t.Errorf("%+v: %v", app, err)
		}
		for name, idle := range app.Idle {
			if idle < 0 {
				t.Errorf("%s of %s is idle", idle, name)
			}
		}
	})
}
