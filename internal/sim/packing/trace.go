package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sim/scenario"
)

const podListPrefix = "openb_pod_list_"

// trace is a cluster, and the tasks to draw from.
type trace struct {
	name   string
	nodes  []state.NodeSpec
	shapes []*shape
	tasks  []*shape
}

// shape is one distinct request.
type shape struct {
	id     int
	spec   *job.Spec
	cpus   resource.Amount
	memory resource.MiB
	gpu    resource.DeviceRequest // with Amount zero if it wants none
	models []string
}

func chooseVariants(dir string, named []string) ([]string, error) {
	if len(named) > 0 {
		return named, nil
	}
	paths, err := filepath.Glob(filepath.Join(dir, podListPrefix+"*.csv"))
	if err != nil || len(paths) == 0 {
		return nil, fmt.Errorf("-data must name the folder of Alibaba's trace: there is no %s*.csv in %q", podListPrefix, dir)
	}
	variants := []string{"default"}
	for _, path := range paths {
		if name := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(path), podListPrefix), ".csv"); name != variants[0] {
			variants = append(variants, name)
		}
	}
	return variants, nil
}

func loadTrace(dir, variant string) (*trace, error) {
	paths := []string{filepath.Join(dir, "openb_node_list_gpu_node.csv"), filepath.Join(dir, podListPrefix+variant+".csv")}
	input, err := scenario.Load(paths, nil)
	if err != nil {
		return nil, err
	}
	t := &trace{name: variant}
	for _, n := range input.Nodes {
		t.nodes = append(t.nodes, n.NodeSpec)
	}
	known := map[string]*shape{}
	for _, j := range input.Jobs {
		stage := j.Spec.Stages[0]
		key := fmt.Sprint(stage.Resources, stage.GPUModels)
		if known[key] == nil {
			known[key] = t.addShape(stage.Resources, stage.GPUModels)
		}
		t.tasks = append(t.tasks, known[key])
	}
	return t, nil
}

func (t *trace) addShape(request resource.Request, models []string) *shape {
	stage := job.NewStage("main")
	stage.Resources, stage.GPUModels, stage.WaitForNodes = request, models, true
	s := &shape{
		id: len(t.shapes), spec: &job.Spec{Stages: []job.Stage{stage}}, cpus: request.CPUs, memory: request.Memory,
		gpu: resource.DeviceRequest{Name: resource.GPU, Amount: request.Device(resource.GPU)}, models: models,
	}
	t.shapes = append(t.shapes, s)
	return s
}

func (t *trace) capacity() (gpus resource.Amount) {
	for _, n := range t.nodes {
		gpus += resource.Whole(len(n.Capacity.Devices))
	}
	return gpus
}

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// stream returns the tasks shuffled, with random copies added or tasks taken out
// until they ask for load percent of the GPUs.
func (t *trace) stream(random *rand.Rand, load int) []*shape {
	tasks, left := shuffled(random, t.tasks), t.capacity()/100*resource.Amount(load)
	for i := 0; ; i++ {
		if i == len(tasks) {
			tasks = append(tasks, t.tasks[random.IntN(len(t.tasks))])
		}
		left -= tasks[i].gpu.Amount
		if left < 0 {
			return tasks[:i]
		}
	}
}
