package jobfile

import (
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
