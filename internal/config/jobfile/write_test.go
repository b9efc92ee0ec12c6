package jobfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

// written has every key, as Write gives it.
const written = `name: train
queue: research.vision
priority: 0
after_job: [7, 8]
when: always
max_failures: 5
notify: [end, failure, start]
snapshot: true
inputs_from: 6
stages:
- name: sweep
  max_failures: 2
  command: [python, try.py, '--lr={lr}', ""]
  resources: {cpus: 1, memory: 4Gi, fpga: 2, gpu: 0.333333333}
  matrix:
    lr: [0.10, 1e-3, "null"]
  only: 0,2
  max_running: 3
  partition: fast
  require:
    rack: r1
  gpu_model: [A100, H100]
  env:
    PATH: /opt:$PATH
    GONE: null
  clean_env: true
  cwd: src
  output: out/{lr}.log
  outputs: [runs, model.pt]
  image: oci:train
  mounts: [/data, 'cache:/cache:ro']
  retries: 0
  no_retry_on: [93]
  requeue_on: [99, 140]
  stall_timeout: 15m
  time: 1h30m
  grace: 0s
  signal: USR1@1m30s
  on_timeout: requeue
  on_disconnect: stop
  preemptible: false
  immediate: true
  wait_for_nodes: true
- name: fit
  when: failure
  after: [sweep]
  roles:
  - name: learner
    command: [learn]
    tasks: 1
    resources: {gpu_memory: 10Gi}
    leader: true
  - name: actor
    command: [act]
    tasks: 8
    min_tasks: 0
    resources: {}
    restart: alone
  gang: true
  same: block
  prefer_same: [host, rack]
- name: count
  command: [a]
  tasks: 1
  backfill: true
- name: array
  command: [a]
  array: 0-9:3%2
- name: lines
  command: [a]
  each_line:
  - ' one'
  - two
- name: rows
  command: [a]
  each_row:
  - {lr: 0.1, dims: '64,64'}
  - {lr: 0.2, dims: ""}
`

// A new key fails this test until it has a writer, and stands in written.
func TestEveryKeyIsWrittenAsItIsRead(t *testing.T) {
	for _, key := range jobKeys {
		if (key.job != nil) != (key.writeJob != nil) || (key.stage != nil) != (key.writeStage != nil) {
			t.Errorf("give each reader of %s a writer in jobKeys", key.name)
		}
	}
	for _, name := range slices.Concat(FileGrammar.Top.Names, FileGrammar.Role.Names) {
		if !strings.Contains(" "+strings.ReplaceAll(written, "\n", " "), " "+name+":") {
			t.Errorf("add the key %s to written", name)
		}
	}
	spec := mustLoadJob(t, written)
	file := expect.Value(Write(spec))
	expect.Equal(t, "the file", string(file), written)
	expect.Equal(t, "it is expressible", Expressible(spec), true)
	spec.Stages[0].Stdin = true
	expect.Equal(t, "an interactive job is expressible", Expressible(spec), false)
}

func TestAnOnlyStageStandsAtTheTop(t *testing.T) {
	for file, want := range map[string]string{
		"{command: [a], time: 60s}":                 "name: job\ncommand: [a]\ntime: 1m\n",
		"stages: [{command: [a], max_failures: 1}]": "name: job\nstages:\n- max_failures: 1\n  command: [a]\n",
	} {
		expect.Equal(t, file, string(expect.Value(Write(mustLoadJob(t, file)))), want)
	}
}

func TestRowsAndLinesBeyondOneBatchAreAllWritten(t *testing.T) {
	for key, item := range map[string]string{"each_row": "- {a: %d, b: x}\n", "each_line": "- %d\n"} {
		file := []byte("name: job\ncommand: [a]\n" + key + ":\n")
		for i := range 2*rowsAtOnce + 1 {
			file = fmt.Appendf(file, item, i)
		}
		expect.Equal(t, key, string(expect.Value(Write(mustLoadJob(t, string(file))))), string(file))
	}
}

func FuzzAnyTextIsWrittenBack(f *testing.F) {
	for _, text := range []string{"", "~", "NULL", "<<", "a: b", "a:b", "{x}", "#", " a ", "a\nb\n", "\r\t\x1b", "\xff", "é\u2028\ufeff😀", "- x", "!t", "*a", "?", "'\"", "---", "$V", `\ud83d\ude00`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		lines, matrix, rows := job.NewStage("lines"), job.NewStage("matrix"), job.NewStage("rows")
		lines.Command, lines.Env, lines.Require = []string{"a", text}, map[string]string{"V": text}, map[string]string{text: text}
		matrix.Command, rows.Command = []string{"a"}, []string{"a"}
		axes := []job.Axis{{Name: "x", Values: []string{text}}}
		lines.Sweep.Lines, matrix.Sweep.Matrix, rows.Sweep.Columns = []string{text}, axes, axes
		spec := &job.Spec{Name: "j", Stages: []job.Stage{lines, matrix, rows}}
		if file := expect.Value(Write(spec)); spec.Validate() == nil && !Expressible(spec) {
			t.Errorf("%q is not read back from\n%s", text, file)
		}
	})
}

func TestFlagsReviseAJobAsTheyWouldItsFile(t *testing.T) {
	const file = "{after_job: 3, command: [a, '{lr}'], matrix: {lr: [1, 2, 3]}, only: 1-2, resources: {gpu: 1}, env: {PATH: 'a:$PATH'}}"
	for _, args := range []string{"", "--memory 1Gi --env PATH=b:$PATH", "--matrix lr=4 --after-job 5", "--matrix lr=4,5 --only 0", "--name other -- b"} {
		set := pflag.NewFlagSet("rerun", pflag.ContinueOnError)
		flags := BindFlags(set)
		expect.OK(t, set.Parse(strings.Fields(args)))
		flags.Command = set.Args()
		expect.Equal(t, args, expect.Value(Revise(mustLoadJob(t, file), flags)), mustLoadJob(t, file, strings.Fields(args)...))
	}
}
