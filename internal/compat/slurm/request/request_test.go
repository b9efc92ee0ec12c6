package request

import (
	"fmt"
	"strings"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/model/job"
)

// lab has three nodes of four A100s and one of two RTX 3090s, and a node without GPUs in a partition.
func lab(personal bool) *allotv1.GetSiteResponse {
	node := func(name, model string, gpus int, labels map[string]string) *allotv1.Node {
		n := &allotv1.Node{Name: name, Cpus: 16, MemoryMib: int64(gpus) << 15, Labels: labels}
		for range gpus {
			n.Devices = append(n.Devices, &allotv1.Device{Name: "gpu", Model: model})
		}
		return n
	}
	const a100 = "NVIDIA A100-SXM4-80GB"
	fast := map[string]string{"fabric": "ib"}
	return &allotv1.GetSiteResponse{
		IgnoreUnknownNames: personal,
		Nodes: []*allotv1.Node{
			node("a1", a100, 4, fast), node("a2", a100, 4, fast), node("a3", a100, 4, nil),
			node("r1", "NVIDIA GeForce RTX 3090", 2, map[string]string{"ssd": "true"}), {Name: "c1", Cpus: 64, Partition: "cpu"},
		},
		Queues: []*allotv1.SiteQueue{{Path: "root.default", IsDefault: true}, {Path: "root.lab.vision"}, {Path: "root.urgent"}},
		Names:  []*allotv1.SiteName{{Kind: "partitions", Name: "gpu-short", Queue: "urgent", GpuModels: []string{"A100"}}},
	}
}

func build(line string, personal bool) (*job.Spec, []string, error) {
	o, err := option.Parse(option.Sbatch, option.Input{Args: strings.Fields(line), Getenv: func(string) string { return "" }})
	if err != nil {
		return nil, nil, err
	}
	return Call{
		Options: o, Site: lab(personal), Script: "#!/bin/sh\n", Argv: []string{"/work/job.sh"}, Dir: "/work",
		Include: getopt.Items(o.NodeList), Excluded: getopt.Items(o.Exclude),
	}.Spec()
}

func stageOf(t *testing.T, line string) *job.Stage {
	t.Helper()
	spec, _, err := build(line, false)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return &spec.Stages[0]
}

func TestLayout(t *testing.T) {
	for line, want := range map[string]string{
		"":                                      "1 task: cpus=1",
		"--gpus=0.25":                           "1 task: cpus=1 gpu=0.25",
		"--gres=gpu:0 -c4 --mem=4GB":            "1 task: cpus=4 memory=4Gi",
		"-n4 --gpus-per-task=0.5":               "4 task: cpus=4 gpu=2",
		"-n3 -c2 --mem-per-cpu=100":             "3 task: cpus=6 memory=600Mi",
		"-G2 --cpus-per-gpu=3 --mem-per-gpu=1G": "1 task: cpus=6 memory=2Gi gpu=2",
		"-G2 --ntasks-per-gpu=2":                "4 task: cpus=4 gpu=2",
		"-G4 --gpus-per-task=2":                 "2 task: cpus=2 gpu=4",
		"--gres=gpu:3 --mem=0":                  "1 task: cpus=1 memory=128Gi gpu=3",
		"-n40 -O":                               "40 task: cpus=1",
		"-N2 --ntasks-per-node=4 --gres=gpu:4":  "4 task: cpus=4 gpu=4; 4 task: cpus=4 gpu=4",
		"-n20":                                  "10 task: cpus=10; 10 task: cpus=10",
		"-N1-3 -n17":                            "9 task: cpus=9; 8 task: cpus=8",
		"--gpus=7":                              "1 task: cpus=1 gpu=4; 1 task: cpus=1 gpu=3",
		"-n4 --ntasks-per-node=2":               "2 task: cpus=2; 2 task: cpus=2",
		"-N3 -n2":                               "1 task: cpus=1; 1 task: cpus=1",
		"-w a1,a2":                              "1 task: cpus=1; 1 task: cpus=1",
		"-p cpu -n20":                           "20 task: cpus=20",
		"--gpus=99":                             "1 task: cpus=1 gpu=99", // for the server to refuse
	} {
		stage := stageOf(t, line)
		var nodes []string
		for rank, tasks := range stage.Slurm.TasksOnNodes(stage.Tasks()) {
			nodes = append(nodes, fmt.Sprint(tasks, " task: ", stage.RoleOf(rank).Resources))
		}
		expect.Equal(t, line, strings.Join(nodes, "; "), want)
	}
}

func TestNames(t *testing.T) {
	for line, want := range map[string]string{
		"-p default -q normal -M all":     " map[] [] []",
		"-p cpu -A vision":                "vision cpu map[] [] []",
		"-A lab.vision -p none,gpu-short": "urgent map[] [A100] []",
		"--gres=gpu:rtx3090:1":            " map[] [NVIDIA GeForce RTX 3090] []",
		"-G a100_80gb:1":                  " map[] [NVIDIA A100-SXM4-80GB] []",
		"-G1 -C h100|a100":                " map[] [NVIDIA A100-SXM4-80GB] []",
		"-G1 -C ib&a100":                  " map[fabric:ib] [NVIDIA A100-SXM4-80GB] []",
		"-C ssd":                          " map[ssd:true] [] []",
		"-C a100":                         " map[] [] [a1 a2 a3]", // without GPUs, a model says nothing to the server
		"-C ib|ssd -x a2":                 " map[] [] [a1 r1]",
		"-N2 -C [ssd|ib]":                 " map[fabric:ib] [] []",
		"-C a100&!ib":                     " map[] [] [a3]",
	} {
		spec, _, err := build(line, false)
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		stage := spec.Stages[0]
		got := strings.TrimSpace(spec.Queue+" "+stage.Partition) + " " + fmt.Sprint(stage.Require, stage.GPUModels, stage.Nodes)
		expect.Equal(t, line, got, want)
	}
}

func TestOnlyAPersonalClusterPassesOverNames(t *testing.T) {
	const line = "-p booster -A proj7 -q high -L scratch,cfs -C volta32gb --gres=gpu:h100:2,lscratch:10 -w far1"
	const names = "--account=proj7 --partition=booster --qos=high --licenses=scratch,cfs --nodelist=far1 --gres=lscratch the GPU type h100 --constraint=volta32gb"
	_, _, err := build(line, false)
	expect.Error(t, err, names)

	spec, notes, err := build(line, true)
	expect.OK(t, err)
	expect.Equal(t, "notes", notes, []string{"passed over, since this cluster has no such name: " + names})
	expect.Equal(t, "the request", spec.Stages[0].Resources.String(), "cpus=1 gpu=2")
}

func TestRefusals(t *testing.T) {
	for line, want := range map[string]string{
		"-N2 -n8 --ntasks-per-node=2": "take 4 nodes",
		"-N2 -G1":                     "less than one for each",
		"-N3 -w a1":                   "name them all",
		"--mem-per-gpu=1G":            "need a number of GPUs",
		"-C ib&ssd":                   "no node",
		"-C (ib":                      "not an expression",
		"-C [ib*1&ssd*1]":             "not supported",
		"-N2 -a 0-1000":               "1,000 elements",
	} {
		_, _, err := build(line, true)
		expect.Error(t, err, want)
	}
}

func TestArrayOfGangsKeepsItsLimit(t *testing.T) {
	spec, _, err := build("-N2 -a 1-7:2%2", false)
	expect.OK(t, err)
	var stages []string
	for _, stage := range spec.Stages {
		stages = append(stages, fmt.Sprint(stage.Name, stage.After))
	}
	expect.Equal(t, "stages", stages, []string{"element-1[]", "element-3[]", "element-5[element-1]", "element-7[element-3]"})
}

func FuzzConstraint(f *testing.F) {
	f.Add("[(ib|!ssd),a100]&x|y")
	f.Add("(ib|ssd)&a100|x")
	f.Fuzz(func(t *testing.T, text string) {
		whole, err := parseConstraint(text)
		negated, negatedErr := parseConstraint("!(" + text + ")")
		if err != nil || negatedErr != nil || strings.Contains(text, "!") {
			return
		}
		cluster := lab(true)
		whole, _ = whole.resolve(cluster)
		negated, _ = negated.resolve(cluster)
		for _, n := range cluster.GetNodes() {
			if whole != nil && whole.meets(n) == negated.meets(n) {
				t.Errorf("%s meets both or neither of %q and its opposite", n.GetName(), text)
			}
		}
	})
}
