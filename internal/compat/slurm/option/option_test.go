package option

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

var now = time.Date(2030, 6, 15, 13, 0, 0, 0, time.UTC)

func parse(command Command, script string, env map[string]string, args ...string) (*Options, error) {
	in := Input{Args: args, Getenv: func(name string) string { return env[name] }, Now: now}
	if script != "" {
		var err error
		in.Script, err = ReadScript(strings.NewReader(script), "job.sh")
		if err != nil {
			return nil, err
		}
	}
	return Parse(command, in)
}

func TestFlagsBeatVariablesWhichBeatDirectives(t *testing.T) {
	o := expect.Value(parse(Sbatch, "#!/bin/sh\n#SBATCH -J script -A script -p script --mem=1G\n",
		map[string]string{"SBATCH_JOB_NAME": "variable", "SBATCH_ACCOUNT": "variable", "SLURM_NTASKS": "8", "SBATCH_WAIT": "0"},
		"-J", "flag", "--mem-per-cpu=2g", "job.sh", "-J", "own"))
	expect.Equal(t, "names", []string{o.JobName, o.Account, o.Partitions[0]}, []string{"flag", "variable", "script"})
	expect.Equal(t, "memory", o.Memory, Memory{PerCPU, 2048})
	expect.Equal(t, "the script's arguments", o.Command, []string{"job.sh", "-J", "own"})
	expect.Equal(t, "srun's variable, and a switch that is off", fmt.Sprint(o.Tasks, o.Wait), "0 false")

	o = expect.Value(parse(Srun, "", map[string]string{"SLURM_NTASKS": "8", "SBATCH_ACCOUNT": "a"}, "-N2", "true"))
	expect.Equal(t, "srun", fmt.Sprint(o.Tasks, o.Given("ntasks"), o.Flagged("ntasks"), o.Flagged("nodes"), o.Given("account")), "8 true false true false")
}

func TestScriptsAreReadAsMeant(t *testing.T) {
	const clean = "#!/bin/bash\n#SBATCH --job-name='a b#c'\n#SBATCH --nodes=2\n#SBATCH --time=5\necho hi\n"
	want := expect.Value(parse(Sbatch, clean, nil))
	expect.Equal(t, "the clean script", fmt.Sprint(want.JobName, want.Nodes, want.Time), "a b#c2 5m0s")
	for name, script := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark": "\ufeff" + clean,
		"empty first row": "\n" + clean,
		"one line":        "#!/bin/bash\n\n# it's a job\n#SBATCH\t-J \"a b#c\" -N 2\u00a0-t5 # don't -N3\n##SBATCH -N4\n#SBATCH\n",
		"escapes":         "#!/bin/bash\n#SBATCH -J a\\ b\\#c -N2 --time 5#minutes",
	} {
		expect.Equal(t, name, expect.Value(parse(Sbatch, script, nil)), want, cmpopts.IgnoreUnexported(Options{}))
	}
	saved := expect.Value(ReadScript(strings.NewReader("\ufeff"+strings.ReplaceAll(clean, "\n", "\r\n")), ""))
	expect.Equal(t, "the text that runs", saved.Text, clean)

	late := expect.Value(parse(Sbatch, "#!/bin/sh\nset -e\n#SBATCH -N2 --hint=x\n", nil, "--hint=a", "--hint=b"))
	expect.Equal(t, "nodes after a command", late.Nodes, 0)
	expect.Equal(t, "notes", late.Notes, []string{
		"job.sh:3: as in Slurm, a #SBATCH line that is indented or follows a command is only a comment", "--hint has no effect in allot",
	})
}

func TestMistakesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"#SBATCH --container-save=x":         "job.sh:2: --container-save: not supported",
		"#SBATCH --gres=gpu:<N>":             `"gpu:<N>" is not a request`,
		"#SBATCH --gres=gpu:-1":              `"gpu:-1" is not a request`,
		"#SBATCH --gres=shard:2":             "--gpus=0.25",
		"#SBATCH --gpus=1.5":                 "a whole number",
		"#SBATCH --gpus=a100":                "not a number of GPUs",
		"#SBATCH --time=1h":                  "not a time limit",
		"#SBATCH --time=4000000000-0":        "longest time limit",
		"#SBATCH --mem=1G --mem-per-cpu=1G":  "mutually exclusive",
		"#SBATCH -N 2 two nodes":             `invalid directive: "two"`,
		"#SBATCH -N 3-2":                     "upwards",
		"#SBATCH -J 'a":                      "not closed",
		"#SBATCH hetjob":                     "heterogeneous",
		"#SBATCH -d afterok:":                `afterok: "" is not a job's id`,
		"#SBATCH -d afterko:1":               `did you mean "afterok"`,
		"#SBATCH -d after:1,after:2?after:3": "not both",
		"#SBATCH --label":                    "unrecognized option",
		"#PBS -l nodes=2":                    "--ignore-pbs",
	} {
		expect.Error(t, expect.ErrorOf(parse(Sbatch, "#!/bin/sh\n"+line, nil)), want)
	}
	expect.Error(t, expect.ErrorOf(parse(Sbatch, "echo hi", nil)), "does not look like a batch script")
	expect.Error(t, expect.ErrorOf(parse(Sbatch, "", map[string]string{"SBATCH_TIMELIMIT": "x"})), "SBATCH_TIMELIMIT")
}

func TestValues(t *testing.T) {
	for text, minutes := range map[string]time.Duration{
		"90": 90, "1:30": 2, "1:30:00": 90, "2-": 2880, "1-2": 1560, "1-2:3": 1563, "0-0:0:1": 1, "960:00:00": 57600, "UNLIMITED": 0, "0": 0,
	} {
		expect.Equal(t, text, expect.Value(ParseLimit(text)), minutes*time.Minute)
	}
	for text, want := range map[string]resource.MiB{"100": 100, "4GB": 4096, "512gb": 512 << 10, "1500K": 2, "0": 0, "1.5G": 1536} {
		expect.Equal(t, text, expect.Value(parseSize(text)), want)
	}
	for text, want := range map[string]string{
		"gpu": "{gpu  1}", "gpu:0": "{gpu  0}", "GPU:a100:4": "{gpu a100 4}", "gpu:a100": "{gpu a100 1}", "gres/gpu:0.25": "{gpu  0.25}",
		"gpu:1g.10gb:1": "{gpu 1g.10gb 1}", "gpu:3090:2": "{gpu 3090 2}", "mps:50": "{gpu  0.5}", "lscratch:10G": "{lscratch  10}",
	} {
		expect.Equal(t, text, fmt.Sprint(expect.Value(parseGres(text))), want)
	}
	for text, want := range map[string]string{
		"now+90": "2030-06-15 13:01:30", "now+2hours": "2030-06-15 15:00:00", "now-1day": "2030-06-14 13:00:00", "16:00": "2030-06-15 16:00:00",
		"noon": "2030-06-16 12:00:00", "2:30 pm": "2030-06-15 14:30:00", "tomorrow": "2030-06-16 00:00:00", "2031-01-20T12:34": "2031-01-20 12:34:00",
		"2031-01-20": "2031-01-20 00:00:00", "01/20": "2031-01-20 00:00:00", "07/01/30-08:00": "2030-07-01 08:00:00",
	} {
		expect.Equal(t, text, expect.Value(ParseFuture(text, now)).Format(time.DateTime), want)
	}
	expect.Equal(t, "dependencies", expect.Value(ParseDependencies("afterok:1:2_3,4,after:5+10,singleton")), Dependencies{Text: "afterok:1:2_3,4,after:5+10,singleton", Singleton: true, On: []Dependency{
		{"afterok", JobID{Number: 1}, 0}, {"afterok", JobID{2, true, 3}, 0}, {"afterok", JobID{Number: 4}, 0}, {"after", JobID{Number: 5}, 10 * time.Minute},
	}})
	o := expect.Value(parse(Sbatch, "", nil, "--signal", "B:SIGUSR1@90", "--tres-per-task=cpu=4,gres/gpu:l40s=1", "--propagate=NOFILE"))
	expect.Equal(t, "signal", fmt.Sprint(o.Signal.Name, o.Signal.Before, o.SignalsShell), "USR11m30s true")
	expect.Equal(t, "for each task", fmt.Sprint(o.CPUsPerTask, o.GPUsPerTask), "4 {gpu l40s 1}")
	expect.Equal(t, "limits", o.Propagate, []job.ProcessLimit{job.OpenFilesLimit})
}

func TestExport(t *testing.T) {
	for text, want := range map[string]string{
		"ALL": "A=1 B=2 SLURM_X=3", "none": "SLURM_X=3", "A,C=4": "A=1 SLURM_X=3 C=4", "B=5,ALL,'C=x,y'": "A=1 SLURM_X=3 B=5 C=x,y",
	} {
		got := expect.Value(ParseExport(text)).Apply([]string{"A=1", "B=2", "SLURM_X=3"})
		expect.Equal(t, text, strings.Join(got, " "), want)
	}
	for text, want := range map[string]string{"ALL,A=4,C=5": "A=1 C=5", "A=4": "A=4"} {
		got := expect.Value(ParseExport(text)).ApplyToStep([]string{"A=1"})
		expect.Equal(t, text+" for a step", strings.Join(got, " "), want)
	}
}

func TestNoSpellingIsThereTwice(t *testing.T) {
	for _, command := range []Command{Sbatch, Srun, Salloc} {
		var seen []string
		for _, r := range new(Options).table(command) {
			for name := range strings.SplitSeq(strings.TrimRight(r.names, "=?"), "|") {
				if r.commands&command != 0 && slices.Contains(seen, name) {
					t.Errorf("command %d has %s twice", command, getopt.Dashed(name))
				} else if r.commands&command != 0 {
					seen = append(seen, name)
				}
			}
		}
	}
}

func FuzzDirectives(f *testing.F) {
	f.Add(`-N 1-2 --gres=gpu:a:1,x -d after:1+2?singleton --begin=now+1 --export='A=b,c' -t 1-2:3 -a 0-9%2 # x`)
	f.Add(`--mem 1e3 --signal=B:1@2 -m plane=2 --begin=1/2-3pm --mail-type=all,x \`)
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "\r") {
			return
		}
		script := "#!/bin/sh\n#SBATCH " + line + "\n"
		unix, unixErr := parse(Sbatch, script, nil)
		windows, windowsErr := parse(Sbatch, strings.ReplaceAll(script, "\n", "\r\n"), nil)
		expect.Equal(t, "the error with CRLF", fmt.Sprint(windowsErr), fmt.Sprint(unixErr))
		expect.Equal(t, "the options with CRLF", windows, unix, cmpopts.IgnoreUnexported(Options{}))
	})
}
