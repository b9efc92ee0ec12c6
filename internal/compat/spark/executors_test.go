package spark

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// dynamic turns dynamic allocation on, and writes its prefix for each * in settings.
func dynamic(settings string) string {
	return strings.ReplaceAll("*enabled=TRUE "+settings, "*", "dynamicAllocation.")
}

func TestNumberOfExecutors(t *testing.T) {
	const ratio = "executor.instances=10 scheduler.minRegisteredResourcesRatio="
	for settings, want := range map[string]Executors{
		"":                      {Least: 1, Initial: 2, Most: 2},
		ratio + "0":             {Least: 1, Initial: 10, Most: 10},
		ratio + "0.75":          {Least: 8, Initial: 10, Most: 10},
		ratio + "1.0":           {Least: 10, Initial: 10, Most: 10, Rigid: true},
		"allot.shareFence=true": {Least: 2, Initial: 2, Most: 2, Rigid: true},

		dynamic(""): {Most: 1000, Dynamic: true},
		dynamic("*minExecutors=2 *maxExecutors=8"):              {Least: 1, Initial: 2, Most: 8, Dynamic: true},
		dynamic("*initialExecutors=2 executor.instances=3"):     {Initial: 3, Most: 1000, Dynamic: true},
		dynamic("*initialExecutors=2000"):                       {Initial: 2000, Most: 2000, Dynamic: true},
		dynamic("*maxExecutors=2147483647"):                     {Most: 4999, Dynamic: true},
		dynamic("*minExecutors=5 executor.cores=2 cores.max=7"): {Least: 1, Initial: 3, Most: 3, Dynamic: true},
	} {
		app, _ := mustApplication(t, settings)
		expect.Equal(t, settings, app.Executors, want)
		role := app.Roles()[1]
		expect.Equal(t, settings, Executors{role.Least(), role.Initial(), role.Tasks, want.Dynamic, !role.Elastic()}, want)
	}
}

func TestYARNsShuffleServiceGivesWayToTracking(t *testing.T) {
	app, conf := mustApplication(t, dynamic("*executorIdleTimeout=2MIN shuffle.service.enabled=true"))
	if !(Plan{Conf: conf}).Dynamic() || conf[trackingKey] != "true" || conf[dynamicPrefix+"executorIdleTimeout"] != "2MIN" ||
		conf.has("spark.shuffle.service.enabled") || conf.has(maxCoresKey) || len(app.Warnings) != 1 {
		t.Errorf("Spark gets %v, with the warnings %q", conf, app.Warnings)
	}
	_, conf = mustApplication(t, dynamic("*shuffleTracking.enabled=false shuffle.sort.io.plugin.class=Remote"))
	expect.Equal(t, "tracking, beside a remote shuffle", conf[trackingKey], "false")
}

func TestImpossibleNumbersOfExecutors(t *testing.T) {
	for settings, want := range map[string]string{
		"scheduler.minRegisteredResourcesRatio=80":      `spark.scheduler.minRegisteredResourcesRatio is "80"`,
		dynamic("*minExecutors=5 *maxExecutors=3"):      "spark.dynamicAllocation.minExecutors is 5, but spark.dynamicAllocation.maxExecutors is only 3",
		dynamic("executor.instances=5 *maxExecutors=3"): "spark.executor.instances is 5, but",
		dynamic("*maxExecutors=0"):                      `maxExecutors is "0"`,
		dynamic("*minExecutors=-1"):                     `minExecutors is "-1"`,
		dynamic("*initialExecutors=5000"):               "initialExecutors is 5000, but dynamic allocation has a limit of 4999",
		dynamic("*shuffleTracking.enabled=false"):       "spark.dynamicAllocation.shuffleTracking.enabled is false",
		dynamic("allot.shareFence=true"):                "spark.allot.shareFence cannot go with",
		dynamic("*executorIdleTimeout=1.5h"):            `executorIdleTimeout is "1.5h"`,
		dynamic("*schedulerBacklogTimeout=500ms"):       "needs at least 1s",
		dynamic("*executorAllocationRatio=0"):           "executorAllocationRatio is 0",
	} {
		_, err := application(settings)
		expect.Error(t, err, want)
	}
}

func TestProfileSize(t *testing.T) {
	_, conf := mustApplication(t, "executor.cores=4 executor.pyspark.memory=512m executor.resource.fpga.amount=1")
	for want, amounts := range map[string]map[string]int64{
		"cpus=4 memory=1920Mi":        {},
		"cpus=2 memory=11776Mi gpu=2": {"cores": 2, "memory": 10240, "GPU": 2},
		"cpus=4 memory=3Gi":           {"memoryOverhead": 1024, "pyspark.memory": 1024, "offHeap": 4096},
	} {
		size := expect.Value(Plan{Conf: conf, Python: true}.ProfileSize(amounts))
		expect.Equal(t, "the request", size.Request().String(), want)
	}
}

func TestStreamingsOwnAllocationIsNamedAsIgnored(t *testing.T) {
	conf := Conf{"spark.streaming.dynamicAllocation.enabled": "true"}
	want := []string{"spark.streaming.dynamicAllocation.enabled is ignored: allot follows only spark.dynamicAllocation.enabled"}
	expect.Equal(t, "warnings", conf.dropUnhonoured(), want)
}
