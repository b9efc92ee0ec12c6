package jobfile

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

func loadJobWith(path, stdin string, args ...string) (*job.Spec, error) {
	set := pflag.NewFlagSet("run", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	flags := BindFlags(set)
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	flags.Command, flags.Stdin = set.Args(), strings.NewReader(stdin)
	return Load(path, flags)
}

func mustLoadJob(t *testing.T, text string, args ...string) *job.Spec {
	t.Helper()
	yamltest.InFolder(t, map[string]string{"job.yaml": text})
	spec, err := loadJobWith("job.yaml", "", args...)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

const everyKey = `
name: train
queue: research.vision
priority: -3
after_job: [7, last]
max_failures: 5
command: [python, try.py, "--lr={lr}"]
matrix: {lr: [0.10, 1e-3], batch: [007]}
gang: true
resources: {cpus: 0.5, memory: 4G, gpu: 1/3, fpga: 2}
partition: fast
require: {rack: r1}
gpu_model: [A100, H100]
env: {A: no, B: "x=y, z"}
clean_env: yes
cwd: src
output: "out/{lr}.log"
retries: 2
time: 1:30:00
grace: 5s
preemptible: false
backfill: false
immediate: true
wait_for_nodes: true
`

func everyKeySpec() *job.Spec {
	return &job.Spec{
		Name: "train", Queue: "research.vision", Priority: new(int32(-3)), AfterJobs: []job.ID{7, LastJob}, MaxFailures: 5,
		Stages: []job.Stage{{
			Name: "main", Command: []string{"python", "try.py", "--lr={lr}"}, Gang: true,
			Sweep: job.Sweep{Matrix: []job.Axis{{Name: "lr", Values: []string{"0.10", "1e-3"}}, {Name: "batch", Values: []string{"007"}}}},
			Resources: resource.Request{CPUs: resource.One / 2, Memory: 4096}.
				WithDevice("gpu", 333_333_333).WithDevice("fpga", resource.Whole(2)),
			Partition: "fast", Require: map[string]string{"rack": "r1"}, GPUModels: []string{"A100", "H100"},
			Env: map[string]string{"A": "no", "B": "x=y, z"}, CleanEnv: true, Cwd: "src", Output: "out/{lr}.log",
			Retries: 2, Time: 90 * time.Minute, Grace: 5 * time.Second, Immediate: true, WaitForNodes: true,
		}},
	}
}

func TestEveryKeyHoweverSaved(t *testing.T) {
	for name, text := range map[string]string{
		"clean":            everyKey,
		"Windows":          "\ufeff" + strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"document markers": "---" + everyKey + "---\n",
		"other spellings": strings.NewReplacer("after_job", "After-Job", "max_failures", "maxFailures", "cpus", "CPU",
			"gpu:", "GPUs:", "4G", "4 gib", "[A100, H100]", "A100, H100").Replace(everyKey),
	} {
		t.Run(name, func(t *testing.T) { expect.Equal(t, "job", mustLoadJob(t, text), everyKeySpec()) })
	}
}

func TestEveryKeyIsAFlag(t *testing.T) {
	args := append([]string{"--env", "B=x=y, z"}, strings.Fields(`--name train --queue research.vision --priority -3
		--after-job 7 --after-job last --max-failures 5 --matrix lr=0.10,1e-3 --matrix batch=007 --gang --cpus 0.5 --memory 4G
		--gpu 8 --gpus 2 -G 1/3 --resource fpga=2 --partition fast --require rack=r1 --gpu-model A100,H100 --env A=yes --env A=no
		--clean-env --cwd src --output out/{lr}.log --retries 2 --time 90m --grace 5s --preemptible=false --backfill=false
		--immediate --wait-for-nodes -- python try.py --lr={lr}`)...)
	spec, err := loadJobWith("", "", args...)
	if err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "job", spec, everyKeySpec())
}

func TestDefaults(t *testing.T) {
	stage := job.NewStage("main")
	stage.Command = []string{"/usr/bin/env"}
	expect.Equal(t, "file", mustLoadJob(t, "command: /usr/bin/env"), &job.Spec{Name: "job", Stages: []job.Stage{stage}})
	fromFlags, _ := loadJobWith("", "", "/usr/bin/env")
	expect.Equal(t, "flags", fromFlags, &job.Spec{Name: "env", Stages: []job.Stage{stage}})
	fromStdin, _ := loadJobWith("-", "stages: [{command: [/usr/bin/env]}]")
	expect.Equal(t, "stdin", fromStdin, fromFlags)
}

func TestScalarsStayAsTyped(t *testing.T) {
	spec := mustLoadJob(t, `command: [echo, 0.10, 1e-3, 007, no, null, ~, 0x1F, 2001-01-01, "", " a ", 1_000]`+"\nenv: {A: 'null', a: , B: 1.0}")
	expect.Equal(t, "command", spec.Stages[0].Command, []string{"echo", "0.10", "1e-3", "007", "no", "null", "~", "0x1F", "2001-01-01", "", " a ", "1_000"})
	expect.Equal(t, "env", spec.Stages[0].Env, map[string]string{"A": "null", "a": "", "B": "1.0"})
}

func TestJSON(t *testing.T) {
	spec := mustLoadJob(t, "{\n\t\"command\":[\"a\\/b\", \"\\u00e9\\ud83d\\ude00\"],\n\t\"queue\":null,\n\t\"tasks\":3.0,\"resources\":{\"gpu\":0.56}\n}")
	expect.Equal(t, "command", spec.Stages[0].Command, []string{"a/b", "é😀"})
	expect.Equal(t, "queue", spec.Queue, "")
	expect.Equal(t, "tasks", spec.Tasks(), 3)
	expect.Equal(t, "gpu", spec.Stages[0].Resources.Device(resource.GPU), 560_000_000)
}

func TestEverySpellingOfNullIsAbsent(t *testing.T) {
	nulls := mustLoadJob(t, "{command: [a], name: ~, queue: Null, time: ~, output: ~, cwd: NULL, resources: {gpu: null, cpus: ~}}")
	expect.Equal(t, "job", nulls, mustLoadJob(t, "{command: [a]}"))
}

func TestTildeIsHome(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	stage := mustLoadJob(t, "{command: [a], cwd: ~, output: ~/logs/~x}").Stages[0]
	expect.Equal(t, "paths", []string{stage.Cwd, stage.Output}, []string{"/home/u", "/home/u/logs/~x"})
}

const layered = `
command: [work]
env: {A: top, B: top}
resources: {cpus: 2, gpu: 1}
matrix: {lr: [1, 2], seed: [1, 2, 3]}
retries: 1
max_failures: 9
stages:
  - name: first
  - {name: second, after: first, env: {B: own}, resources: {memory: 1Gi}, matrix: {x: [1]}, retries: 0, max_failures: 2}
`

func describeStages(spec *job.Spec) []string {
	var lines []string
	for _, s := range spec.Stages {
		lines = append(lines, fmt.Sprint(s.Name, s.After, s.Command, s.Env, " ", s.Resources, " ", s.Sweep.Matrix, s.Retries, s.MaxFailures))
	}
	return lines
}

func TestTopKeysAreDefaultsForStages(t *testing.T) {
	spec := mustLoadJob(t, layered)
	expect.Equal(t, "the job's max_failures", spec.MaxFailures, 9)
	expect.Equal(t, "stages", describeStages(spec), []string{
		"first[] [work] map[A:top B:top] cpus=2 gpu=1 [{lr [1 2]} {seed [1 2 3]}] 1 0",
		"second[first] [work] map[A:top B:own] cpus=1 memory=1Gi [{x [1]}] 0 2",
	})

}

func TestFlagsOverrideAllStages(t *testing.T) {
	spec := mustLoadJob(t, layered, strings.Fields("--gpu 0.5 --env B=flag --matrix lr=9 --retries 3 --max-failures 4 -- other")...)
	expect.Equal(t, "the job's max_failures", spec.MaxFailures, 4)
	expect.Equal(t, "stages", describeStages(spec), []string{
		"first[] [other] map[A:top B:flag] cpus=2 gpu=0.5 [{lr [9]} {seed [1 2 3]}] 3 0",
		"second[first] [other] map[A:top B:flag] cpus=1 memory=1Gi gpu=0.5 [{x [1]}] 3 2",
	})

	expect.Equal(t, "tasks", mustLoadJob(t, "{command: [a], array: 1-9}", "--tasks", "2").Stages[0].Sweep, job.Sweep{Count: 2})
}

func TestAnArrayMayBeAList(t *testing.T) {
	for list, text := range map[string]string{"[1, 3]": "1,3", "[0-99]": "0-99", `[1, "10-20:2%3"]`: "1,10-20:2%3"} {
		expect.Equal(t, list, mustLoadJob(t, "{command: [a], array: "+list+"}").Stages[0].Sweep.Array.String(), text)
	}
}

func TestRoles(t *testing.T) {
	stage := mustLoadJob(t, `
roles:
  - {name: head, command: [serve], resources: {cpus: 4}, leader: true}
  - {name: worker, tasks: 3, restart: alone}
command: [work]
resources: {gpu: 1}
`, "--memory", "1Gi").Stages[0]
	expect.Equal(t, "gang", stage.Gang, true)
	expect.Equal(t, "roles", stage.Roles, []job.Role{
		{Name: "head", Command: []string{"serve"}, Tasks: 1, Leader: true, Resources: resource.Request{CPUs: resource.Whole(4), Memory: 1024}},
		{Name: "worker", Command: []string{"work"}, Tasks: 3, RestartAlone: true,
			Resources: resource.Request{CPUs: resource.One, Memory: 1024}.WithDevice(resource.GPU, resource.One)},
	})

}

func TestAnchorsAndMergeKeys(t *testing.T) {
	spec := mustLoadJob(t, `
common: &common {command: [work], retries: 1, env: &env {A: a}}
x-unused: &other {retries: 7, time: 1m}
stages:
  - {<<: *common, name: a}
  - {Retries: 2, <<: [*common, *other], name: b, env: {<<: *env, B: b}}
`)
	expect.Equal(t, "stages", describeStages(spec), []string{"a[] [work] map[A:a] cpus=1 [] 1 0", "b[] [work] map[A:a B:b] cpus=1 [] 2 0"})
	expect.Equal(t, "time", spec.Stages[1].Time, time.Minute)
}

func TestEachLine(t *testing.T) {
	yamltest.InFolder(t, map[string]string{
		"sub/job.yaml":  "{command: [a], each_line: lines.txt}",
		"sub/lines.txt": "\ufeffone\r\n\r\n  \r\n two words\r\nlast",
		"lines.txt":     "here\n",
		"stages.yaml":   "{command: [a], stages: [{name: a}, {name: b}]}",
	})
	for name, c := range map[string]struct {
		path       string
		args, want []string
	}{
		"beside the job file":      {"sub/job.yaml", nil, []string{"one", " two words", "last"}},
		"in the working directory": {"sub/job.yaml", []string{"--each-line", "lines.txt"}, []string{"here"}},
		"stdin, for every stage":   {"stages.yaml", []string{"--each-line", "-"}, []string{"x", "y"}},
	} {
		spec, err := loadJobWith(c.path, "x\ny\n", c.args...)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for _, stage := range spec.Stages {
			expect.Equal(t, name, stage.Sweep.Lines, c.want)
		}
	}
}

func TestFilesPastTheLimit(t *testing.T) {
	_, err := loadJobWith("-", strings.Repeat("#", yamlkeys.MaxFileBytes+1))
	yamltest.ExpectMistakes(t, err, "stdin is larger than the limit of 16 MiB")
	_, err = loadJobWith("", strings.Repeat("a\n", maxSweepBytes/2+1), "--each-line=-", "a")
	yamltest.ExpectMistakes(t, err, "--each-line: stdin is larger than the limit of 16 MiB")
}

func aliasBomb() string {
	lines := []string{"x-0: &a0 [x]"}
	for i := range 30 {
		lines = append(lines, fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d, *a%[2]d]", i+1, i))
	}
	return strings.Join(lines, "\n")
}

var jobMistakes = []struct {
	text string
	want []string
}{
	{"", []string{"job.yaml: there is no command to run"}},
	{"- a", []string{"job.yaml:1: the file takes keys with values"}},
	{"comand: [a]\ntime: 30\nresources:\n  memory: 4\n  gpu: 1.5\nretries: 1.5", []string{
		`job.yaml:1: unknown key "comand": did you mean "command"?`,
		"job.yaml:2: time: the time 30 has no unit",
		"job.yaml:4: memory: the size 4 has no unit",
		"job.yaml:5: gpu=1.5: ask for a fraction",
		`job.yaml:6: retries: "1.5" is not a whole number`,
	}},
	{"command: [a]\nzebra: 1", []string{`job.yaml:2: unknown key "zebra": the keys here are name, queue,`}},
	{"cmd: [a]\nretry: 1\ndepends-on: b", []string{
		`job.yaml:1: unknown key "cmd": did you mean "command"?`,
		`job.yaml:2: unknown key "retry": did you mean "retries"?`,
		`job.yaml:3: unknown key "depends-on": did you mean "after"?`,
	}},
	{"command: [a]\nenv: {URL:http://h}\nresources: {gpu:1}", []string{
		"job.yaml:2: YAML needs a space after the colon: write URL: http://h", "job.yaml:3: YAML needs a space after the colon: write gpu: 1",
	}},
	{"command: [a]\ngpus: 1", []string{"job.yaml:2: gpus belongs under resources"}},
	{"command: [a]\nresources: {memroy: 1Gi, gup: 1, tpu: 1, vgpu: 1}", []string{
		`job.yaml:2: unknown resource "memroy": did you mean "memory"?`, `job.yaml:2: unknown resource "gup": did you mean "gpu"?`,
	}},
	{"command: [a]\nresources: {gpu: NaN, cpus: -1, fpga: }", []string{
		`job.yaml:2: gpu: "NaN" is not an amount`, `job.yaml:2: cpus: "-1" is not an amount`, "job.yaml:2: fpga has no value",
	}},
	{"command: [a]\nsnapshot: maybe\non-disconnect: halt\nresources: {gpu_memory: 4}", []string{
		"job.yaml:2: snapshot", `job.yaml:3: on_disconnect: "halt" is not one of pause, stop and continue`, "job.yaml:4: gpu_memory: ",
	}},
	{"command: [a]\nclean_env: true\nClean-Env: true", []string{"job.yaml:3: Clean-Env is given twice: it is on line 2 too"}},
	{"command: [a]\nresources: {gpu: 1, gpus: 2}", []string{"job.yaml:2: gpus is given twice"}},
	{"command: [a]\nenv:\n  A: 1\n  A: 2", []string{"job.yaml:4: A is given twice"}},
	{"command: [a]\nenv: [A=1]", []string{"job.yaml:2: env takes keys with values"}},
	{"command: python try.py --lr={lr}", []string{
		`job.yaml:1: command is a list of arguments, since allot uses no shell: write command: [python, try.py, "--lr={lr}"]`,
	}},
	{"command: a | b", []string{`job.yaml:1: command is a list of arguments, since allot uses no shell: write command: [sh, -c, "a | b"]`}},
	{"command:\n  - echo\n  - {index}", []string{`job.yaml:3: YAML reads {index} as a mapping: write "{index}", in quotes`}},
	{"command: [echo, {{index}}]", []string{"job.yaml:1: command takes one value here, not a mapping: put text that holds braces or a colon in quotes"}},
	{"command: [echo, !x a]", []string{"job.yaml:1: YAML reads !x as a tag"}},
	{"command: [a]\ntasks: 0", []string{"job.yaml:2: tasks must be at least 1"}},
	{"command: [a]\ntasks:", []string{"job.yaml:2: tasks has no value"}},
	{"command: [a]\ntasks: 99999999999999999999", []string{"job.yaml:2: tasks: 99999999999999999999 tasks are more than the limit of 10 million"}},
	{"command: [a]\nmatrix: {}", []string{"job.yaml:2: matrix is empty"}},
	{"command: [a]\nmatrix: {lr: []}", []string{"job.yaml:2: matrix: lr has no values"}},
	{"command: [a]\nmatrix:\n  lr: 1, 2", []string{"job.yaml:3: write lr: [1, 2] for several values"}},
	{"command: [a]\neach_line: empty.txt", []string{"job.yaml:2: each_line: empty.txt has no lines"}},
	{"command: [a]\neach_line: absent.txt", []string{"job.yaml:2: each_line: open absent.txt: no such file"}},
	{"command: [a]\ntasks: 2\narray: 1-3", []string{"job.yaml:3: tasks and array each say which tasks to run"}},
	{"command: [a]\ngang: maybe", []string{`job.yaml:2: gang: "maybe" is neither true nor false`}},
	{"command: [a]\nafter_job: 0", []string{`job.yaml:2: after_job: "0" is not a job`}},
	{"command: [a]\nafter_job:", []string{"job.yaml:2: after_job has no value"}},
	{"command: [a]\nroles: []", []string{"job.yaml:2: roles is empty"}},
	{"command: [a]\nroles:\n  - {name: r, env: {A: b}}", []string{"job.yaml:3: env is the same for all roles"}},
	{"command: [a]\ngang: false\nroles: [{name: r}]", []string{"job.yaml:3: only a gang has roles"}},
	{"stages: []", []string{"job.yaml:1: a job needs at least one stage"}},
	{"stages:\n  - {command: [a], queue: q}", []string{"job.yaml:2: queue is the whole job's"}},
	{"after: [a]\nstages:\n  - {command: [a]}", []string{"job.yaml:1: after cannot be a default"}},
	{"command: [a]\nstages:\n  - name: a\n  - retries: 1", []string{"job.yaml:4: each of several stages needs a name"}},
	{"stages:\n  - {name: a, command: [a]}\n  - name: b", []string{"job.yaml:3: stage b: there is no command"}},
	{"command: [a]\nstages:\n  - name: a\n    after: b\n  - {name: b, after: a}", []string{"job.yaml:4: stages wait for each other in a cycle: a -> b -> a"}},
	{"command: [a]\n---\ncommand: [b]", []string{"job.yaml:2: a second YAML document"}},
	{"command: &c [*c]", []string{"job.yaml:1: the alias *c stands inside its own anchor"}},
	{aliasBomb(), []string{"job.yaml:11: aliases expand the file past the limit of 16 MiB"}},
	{"name: a\ncommand: [caf\xe9]", []string{"job.yaml:2: this is not valid YAML"}},
}

func TestMistakesInJobFiles(t *testing.T) {
	for _, c := range jobMistakes {
		t.Run(c.want[0], func(t *testing.T) {
			yamltest.InFolder(t, map[string]string{"job.yaml": c.text, "empty.txt": "\n \n"})
			_, err := Load("job.yaml", nil)
			yamltest.ExpectMistakes(t, err, c.want...)
		})
	}
}

func TestSyntaxErrorsShowTheFix(t *testing.T) {
	for text, fix := range map[string]string{
		"name: a\ncommand: [python, --lr={lr}]": `write "--lr={lr}"`,
		"name: a\noutput: {index}.log":          `write "{index}.log"`,
		"name:\u00a0a\nqueue: b":                "which are not spaces to YAML",
		"env:\n\tA: b":                          "indent with spaces, not tabs",
	} {
		_, err := loadJobWith("-", text)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "stdin:2: ") || !strings.HasSuffix(got, fix) {
			t.Errorf("%q: got %v, want line 2 and %s", text, err, fix)
		}
	}
}

func TestManyMistakesAreCut(t *testing.T) {
	_, err := loadJobWith("-", "command:\n"+strings.Repeat("  - {index}\n", 1000))
	lines := strings.Split(fmt.Sprint(err), "\n")
	expect.Equal(t, "the end", lines[20:], []string{"stdin: there are more mistakes than these"})
}

func TestMistakesInFlags(t *testing.T) {
	for args, want := range map[string]string{
		"":                             "there is no command to run",
		"--gpu 1.5 a":                  "--gpu: gpu=1.5: ask for a fraction",
		"--memory 4 a":                 "--memory: the size 4 has no unit",
		"--time 30 a":                  "--time: the time 30 has no unit",
		"--tasks 0 a":                  "--tasks: tasks must be at least 1",
		"--tasks= a":                   "--tasks: tasks has no value",
		"--after-job= a":               "--after-job: after_job has no value",
		"--each-line - a":              "--each-line: stdin has no lines",
		"--matrix lr= a":               "--matrix: lr has no values",
		"--matrix x=1 --matrix x=2 a":  "--matrix: x is given twice",
		"--matrix x=1 --tasks 2 a":     "--matrix: tasks and matrix each say",
		"--env A a":                    `invalid argument "A" for "--env" flag: write NAME=VALUE`,
		"--gpu-memory 4Gi --gpu .5 a":  "--gpu-memory: gpu=0.5 and gpu_memory=4Gi each say how much",
		"--gang --tasks 10001 a":       "--gang: a gang of 10001 members is more than the limit",
		"--backfill --preemptible=0 a": "--backfill: backfill work may be evicted",
	} {
		_, err := loadJobWith("", "", strings.Fields(args)...)
		yamltest.ExpectMistakes(t, err, want)
	}
}

func TestADefaultMaxRunningCapsAStagesOwnSweep(t *testing.T) {
	expect.Equal(t, "at once", mustLoadJob(t, "{max_running: 2, stages: [{command: [a], tasks: 9}]}").Stages[0].Sweep.AtOnce(), 2)
}
