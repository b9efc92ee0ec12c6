package option

import (
	"errors"
	"fmt"
	"strings"

	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/model/resource"
)

// Gres is an amount of one kind of device, which Slurm calls a generic resource.
type Gres struct {
	Name   resource.Name
	Model  string // Slurm's type, such as a100; empty for any
	Amount resource.Amount
}

// parseGresList reads NAME[[:TYPE]:COUNT],... or none.
func parseGresList(text string) (list []Gres, err error) {
	if strings.EqualFold(text, "none") {
		return nil, nil
	}
	for _, item := range getopt.Items(text) {
		gres, err := parseGres(item)
		if err != nil {
			return nil, err
		}
		list = append(list, gres)
	}
	return list, nil
}

func parseGres(text string) (Gres, error) {
	parts := strings.Split(strings.TrimPrefix(strings.TrimPrefix(text, "gres/"), "gres:"), ":")
	gres := Gres{Name: resource.Name(strings.ToLower(strings.TrimSpace(parts[0]))), Amount: resource.One}
	parts = parts[1:]
	if last := len(parts) - 1; last >= 0 {
		count := parts[last]
		if gres.Name != resource.GPU {
			// Sites count scratch space in bytes. Its size does not matter, since no node of allot has it.
			count = strings.TrimRight(count, "kKmMgGtTbB")
		}
		if amount, err := resource.ParseAmount(count); err == nil {
			gres.Amount, parts = amount, parts[:last]
		}
	}
	if len(parts) > 1 || len(parts) == 1 && !isModel(parts[0]) || gres.Name == "" {
		return Gres{}, fmt.Errorf("%q is not a request such as gpu:2, gpu:a100:2 or gpu:0.25", text)
	}
	gres.Model = strings.Join(parts, "")
	switch gres.Name {
	case "shard":
		return Gres{}, errors.New("not supported: each site chooses the size of a shard; ask for a share, as in --gpus=0.25")
	case "mps": // in percent of a GPU
		gres.Name, gres.Amount = resource.GPU, gres.Amount/100
	default:
	}
	if gres.Amount > resource.One && gres.Amount%resource.One != 0 {
		return Gres{}, fmt.Errorf("%s: ask for a fraction of one device or a whole number of them", text)
	}
	return gres, nil
}

// isModel tells a type from a count that is mistyped, or a placeholder that was never filled in.
func isModel(text string) bool {
	return text != "" && text[0] != '-' && !strings.ContainsAny(text, "<>{}$ ")
}

// parseGPUs reads [TYPE:]COUNT.
func parseGPUs(text string) (Gres, error) {
	if strings.Contains(text, ",") {
		return Gres{}, errors.New("not supported: a job's GPUs are asked for as one type; --constraint=\"a100|h100\" allows either")
	}
	text = strings.TrimPrefix(text, "gpu:")
	if _, err := resource.ParseAmount(text[strings.LastIndex(text, ":")+1:]); err != nil {
		return Gres{}, fmt.Errorf("%q is not a number of GPUs such as 2, a100:2 or 0.25", text)
	}
	return parseGres("gpu:" + text)
}

// setTresPerTask reads the newer spelling of --cpus-per-task and --gpus-per-task: cpu=4,gres/gpu:a100=1.
func (o *Options) setTresPerTask(text string) error {
	for _, item := range getopt.Items(strings.ReplaceAll(text, "=", ":")) {
		var err error
		if count, ok := strings.CutPrefix(item, "cpu:"); ok {
			o.CPUsPerTask, err = parseCount(count)
			o.sources["cpus-per-task"] = o.source
		} else if gpus, ok := strings.CutPrefix(item, "gres/gpu:"); ok {
			o.GPUsPerTask, err = parseGPUs(gpus)
			o.sources["gpus-per-task"] = o.source
		} else {
			err = fmt.Errorf("not supported: %s; a task can ask for cpu and gres/gpu", item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
