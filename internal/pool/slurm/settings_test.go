package slurm

import (
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
)

func TestSlurmBlock(t *testing.T) {
	slurm, err := yamltest.ReadBlock(`slurm:
  partition: [a, b]
  account: lab
  QOS: low
  constraint: x|y
  gpu-type: a100
  time: 1-00:00:01
  sbatch_args: [--exclusive, --comment=for the lab, --time-min=60]
  user: u1
  allot_path: /opt/allot
  setup: |
    module load cuda
  output: /logs/%j.out
  poll: 30s
`, ReadSettings)
	expect.Equal(t, "error", err, nil)
	expect.Equal(t, "settings", slurm, Settings{
		Partition: "a,b", Account: "lab", QOS: "low", Constraint: "x|y", GPUType: "a100", Time: 24*time.Hour + time.Minute,
		SbatchArgs: []string{"--exclusive", "--comment=for the lab", "--time-min=60"},
		User:       "u1", AllotPath: "/opt/allot", Setup: "module load cuda\n", Output: "/logs/%j.out", Poll: 30 * time.Second,
	})

	slurm, _ = yamltest.ReadBlock("slurm:", ReadSettings)
	expect.Equal(t, "defaults", slurm, Settings{Poll: 5 * time.Second})
}

func TestMistakesInSlurmBlocks(t *testing.T) {
	for block, want := range map[string]string{
		"{time: 30}":                          "time: the time 30 has no unit",
		"{time: 0}":                           "time: the least is 1m",
		"{output: out.txt}":                   `output: "out.txt" is a path on the engine's machines`,
		"{sbatch_args: -Jx}":                  "sbatch_args: write each as one item in its long form",
		"{sbatch_args: --reservation r}":      "sbatch_args: write each as one item",
		"{sbatch_args: --mem=1G --exclusive}": "sbatch_args: write each as one item",
		"{sbatch_args: [--time=5]}":           "sbatch_args: use the key time",
		"{sbatch_args: [--job=x]}":            "sbatch_args: --job cannot be used",
		"{sbatch_args: [--wait]}":             "sbatch_args: --wait cannot be used",
	} {
		_, err := yamltest.ReadBlock("slurm: "+block, ReadSettings)
		yamltest.ExpectMistakes(t, err, "s.yaml:1: "+want)
	}
}

func FuzzParseSbatchArg(f *testing.F) {
	for _, text := range []string{"--exclusive", "--reservation=a b", "--wra=x", "-N2", "--a --wrap"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		arg, err := parseSbatchArg(text)
		option, _, _ := strings.Cut(arg, "=")
		if err == nil && (arg != text || !strings.HasPrefix(option, "--") || strings.HasPrefix("--wrap", option)) { //nolint:gocritic // the option may be an abbreviation
			t.Errorf("%q gives %q", text, arg)
		}
	})
}
