package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

func TestSlurmBlock(t *testing.T) {
	slurm, err := readBlock(`slurm:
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
`, readSlurm)
	expect.Equal(t, "error", err, nil)
	expect.Equal(t, "settings", slurm, Slurm{
		Partition: "a,b", Account: "lab", QOS: "low", Constraint: "x|y", GPUType: "a100", Time: 24*time.Hour + time.Minute,
		SbatchArgs: []string{"--exclusive", "--comment=for the lab", "--time-min=60"},
		User:       "u1", AllotPath: "/opt/allot", Setup: "module load cuda\n", Output: "/logs/%j.out", Poll: 30 * time.Second,
	})

	slurm, _ = readBlock("slurm:", readSlurm)
	expect.Equal(t, "defaults", slurm, Slurm{Poll: 5 * time.Second})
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
		_, err := readBlock("slurm: "+block, readSlurm)
		expectMistakes(t, err, "s.yaml:1: "+want)
	}
}

func TestPoolsThatLeaveThingsToTheirEngine(t *testing.T) {
	server, err := parseServer("s.yaml", []byte(`listen: 127.0.0.1:7420
pools:
  - {name: a, max_workers: 1, worker: {gpu: 1}, slurm: {user: u1}}
  - {name: b, max_workers: 1, worker: {memory: 2Gi}, slurm: {user: root}}
  - {name: c, max_workers: 1, worker: {gpu: 1}, mesos: {master: m, user: u2}}
`))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for i, p := range server.Sched.Pools {
		got = append(got, fmt.Sprint("asks for ", server.Pools[i].Size.Memory, ", offers ", p.Worker.Memory, " to ", p.Users))
	}
	expect.Equal(t, "pools", got, []string{"asks for 0Mi, offers 1Gi to [u1]", "asks for 2Gi, offers 2Gi to []", "asks for 1408Mi, offers 1Gi to [u2]"})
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
