package scenario

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
)

const (
	nodeList = "sn,cpu_milli,memory_mib,gpu,model\nn0,32000,262144,0,\nn1,64500,1024,2,V100M16\n"
	podList  = `name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
cpu,8000,100,0,0,,BE,Running,50,70,55
share,3152,0,1,460,T4|V100M16|T4,LS,Pending,10,40,
whole,1000,1024,2,1000,,LS,Running,20,,20
`
	untimedPodList = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1000,1,1,1000\n"
	itpHeader      = "job_id,submission_time,duration,num_gpu\n"
	itpTrace       = itpHeader + "a,30,600,8\nb,10,1.5,32\nc,0,60,12\n"
)

func TestAlibabaTrace(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"clean":   func(text string) string { return text },
		"Windows": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") + ",,,,\r\n" },
		"typed":   strings.NewReplacer(",", " , ", "cpu_milli", "CPU Milli").Replace,
		"European": func(text string) string {
			return "Trace, 2023\n" + strings.NewReplacer(",", ";", "1024", "1024,0").Replace(text)
		},
		"tabs":     strings.NewReplacer(",", "\t").Replace,
		"exported": strings.NewReplacer("\n", "\r", "32000", "3.2E+04", "1024", "1024.0").Replace,
	} {
		t.Run(name, func(t *testing.T) {
			files := map[string]string{"nodes.csv": save(nodeList), "pods.txt": save(podList), "more.csv": save(untimedPodList)}
			scenario := mustLoadScenario(t, files, "pods.txt nodes.csv more.csv")
			expect.Equal(t, "nodes", describeNodes(scenario), []string{"n0 0s..never 32 256Gi", "n1 0s..never 64.5 1Gi gpu:0:V100M16 gpu:1:V100M16"})
			expect.Equal(t, "jobs", describeJobs(scenario), []string{
				"cpu by pods at 50s after []: 1x(cpus=8 memory=100Mi)[] for 15s",
				"share by pods at 10s after []: 1x(cpus=3.152 gpu=0.46)[T4 V100M16] for 30s",
				"whole by pods at 20s after []: 1x(cpus=1 memory=1Gi gpu=2)[] for never",
				"p by more at 0s after []: 1x(cpus=1 memory=1Mi gpu=1)[] for never",
			})

		})
	}
}

func TestITPTraceFolder(t *testing.T) {
	scenario := mustLoadScenario(t, map[string]string{
		"itp/one.csv": itpTrace, "itp/two.csv": "num_gpu,duration,job_id,submission_time\n1,5,d,7\n", "itp/LICENSE": "text",
		"cluster.yaml": "nodes: [{resources: {gpu: 8}}]",
	}, "itp cluster.yaml")
	expect.Equal(t, "jobs", describeJobs(scenario), []string{
		"a by one at 30s after []: 1x(cpus=1 gpu=8)[] for 10m",
		"b by one at 10s after []: gang 4x(cpus=1 gpu=8)[] for 1.5s",
		"c by one at 0s after []: gang 1x(cpus=1 gpu=8)[] for 1m 1x(cpus=1 gpu=4)[] for 1m",
		"d by two at 7s after []: 1x(cpus=1 gpu=1)[] for 5s",
	})

}

func TestMistakesInTraces(t *testing.T) {
	yamltest.InFolder(t, map[string]string{
		"itp.csv":      itpTrace,
		"rows.csv":     itpHeader + "a,x,1,1\n\nb,1,NaN,1\nc,1,1\n,1,1,0.5\n\"d,1,1,1\n",
		"pods.csv":     podList + "a,1,1,2,500,,,,1,2,1\nb,1,1,1,500,,,,1,2,3\nc,0,0,0,0,,,,1,2,1\n",
		"nodes.csv":    nodeList + "n0,1,1,0,\nTotal,1,1,0,\n",
		"header.csv":   itpHeader,
		"other.csv":    "job_id;duration\n",
		"points.csv":   "job_id;submission_time;duration;num_gpu\na;0;1.500;1\n",
		"lists/a.csv":  podList,
		"lists/b.csv":  podList,
		"empty/README": "",
		"s.yaml":       "",
	})
	for args, want := range map[string][]string{
		"rows.csv": {
			`rows.csv:2: submission_time: "x" is not a number of seconds`, `rows.csv:4: duration: "NaN" is not`,
			"rows.csv:5: the row has 3 fields, and the header on line 1 has 4", `rows.csv:6: num_gpu: "0.5" is not a whole number`,
			"rows.csv:6: job_id is empty", `rows.csv:7: extraneous or missing "`,
		},
		"pods.csv nodes.csv": {
			"pods.csv:5: gpu_milli must be", "pods.csv:6: deletion_time is before", "pods.csv:7: a task must ask for something",
			"nodes.csv:4: two nodes are named n0", "nodes.csv:5: a row of totals",
		},
		"other.csv":         {`other.csv: the row "job_id;duration" is not the header of a trace`},
		"points.csv":        {"points.csv:2: duration: in a file with semicolons, 1.500 may be"},
		"header.csv":        {"header.csv: there are no rows"},
		"itp.csv":           {"a trace needs a cluster"},
		"itp.csv --nodes 3": {"--nodes: say what each node has"},
		"lists":             {"lists holds more than one Alibaba pod list"},
		"empty":             {"empty holds no .csv files"},
		"s.yaml s.yaml":     {"s.yaml and s.yaml are both scenario files"},
	} {
		_, err := loadScenarioWith(args)
		yamltest.ExpectMistakes(t, err, want...)
	}
}
