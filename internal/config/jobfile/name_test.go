package jobfile

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

func TestOnlyAProgramNamesAJob(t *testing.T) {
	for word, want := range map[string]string{
		"sh":                             "sh",
		"/bin/sh":                        "sh",
		"name.go":                        "name.go",
		"./on/the/node/train.py":         "train.py",
		"HF_TOKEN=secret":                "job",
		"AWS_KEY=abc/secret":             "job",
		"python train.py --token=secret": "job",
		"./train.py --token secret":      "job",
		"https://user:secret@host":       "job",
		"hf_secret":                      "job",
		"/abc/secret":                    "job",
	} {
		spec := &job.Spec{Stages: []job.Stage{{Command: []string{word, "x"}}}}
		expect.Equal(t, word, DefaultName("", spec, isProgramHere), want)
	}
}

func TestAScriptNamesItsJob(t *testing.T) {
	for command, want := range map[string]string{
		"python train.py --config other.py":                 "train.py",
		"/venv/bin/python3.12 -u src/train.py":              "train.py",
		"python -m lab.train --config other.py":             "lab.train",
		"python -m torch.distributed.run --nnodes 2 ddp.py": "ddp.py",
		"torchrun --nproc-per-node 4 ddp.py":                "ddp.py",
		"env TOKEN=secret.py uv run python train.py":        "train.py",
		"bash run.sh":                            "run.sh",
		"sh -c secret.sh":                        "sh",
		"python https://user:secret@host/run.py": "python",
		"python secret":                          "python",
		"cat notes.py":                           "cat",
	} {
		spec := &job.Spec{Stages: []job.Stage{{Command: strings.Fields(command)}}}
		expect.Equal(t, command, DefaultName("", spec, IsPlainWord), want)
	}
}
