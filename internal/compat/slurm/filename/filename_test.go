package filename

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

var values = Values{Job: 12, ArrayJob: 10, Index: 32, Step: 1, Task: 3, NodeID: 2, Node: "gpu7.lab", User: "ana", JobName: "50%j"}

func TestExpand(t *testing.T) {
	for pattern, want := range map[string]string{
		DefaultOutput:       "slurm-12.out",
		DefaultArrayOutput:  "slurm-10_32.out",
		"%J/%s_%t_%n_%N_%u": "12.1/1_3_2_gpu7_ana",
		"%4j.%2t.%b":        "0012.03.2",
		"%99j":              "0000000012",
		"%x":                "50%j",
		"%%j %q 5%":         "%j %q 5%",
		`a\%j_%t`:           "a%j_%t",
	} {
		expect.Equal(t, pattern, Expand(pattern, values), want)
	}
	expect.Equal(t, "in a script", Expand("%J.%s", Values{Job: 12, Step: BatchStep}), "12.batch")
}

func TestPerTask(t *testing.T) {
	for pattern, want := range map[string]bool{"%j_%t": true, "%2n": true, "%N": true, "%J": false, "%%t": false} {
		expect.Equal(t, pattern, PerTask(pattern), want)
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("%3j-%%%x")
	f.Fuzz(func(t *testing.T, text string) {
		if !strings.Contains(text, `\`) {
			expect.Equal(t, "quoted", Expand(strings.ReplaceAll(text, "%", "%%"), values), text)
		}
	})
}
