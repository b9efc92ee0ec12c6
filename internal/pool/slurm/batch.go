package slurm

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
)

// sbatchArgs asks for one worker's room on one node. The pool's own arguments come
// last, and so win.
func sbatchArgs(settings Settings, jobName string, size pool.Size) []string {
	args := []string{
		"--parsable", "--job-name=" + jobName, "--nodes=1", "--ntasks=1", "--chdir=/",
		// The job gets the variables of the export file, which is descriptor 3, and none of sbatch's own.
		// Without ALL, Slurm 26.05 drops the file's variables too.
		"--export-file=3", "--export=ALL",
		"--no-requeue", // a worker's name and token serve once
		"--output=" + cmp.Or(settings.Output, os.DevNull),
		fmt.Sprintf("--cpus-per-task=%d", max(1, (size.CPUs+resource.One-1).Wholes())),
	}
	add := func(option, value string) {
		if value != "" {
			args = append(args, option+"="+value)
		}
	}
	if size.Memory > 0 { // 0 would ask for all that the node has
		add("--mem", fmt.Sprintf("%dM", size.Memory))
	}
	if settings.Time > 0 {
		add("--time", fmt.Sprint(int64(settings.Time/time.Minute)))
	}
	var gres []string
	for _, devices := range size.Devices {
		name := string(devices.Name)
		if devices.Name == resource.GPU && settings.GPUType != "" {
			name += ":" + settings.GPUType
		}
		gres = append(gres, fmt.Sprintf("%s:%d", name, devices.Count))
	}
	add("--gres", strings.Join(gres, ","))
	add("--partition", settings.Partition)
	add("--account", settings.Account)
	add("--qos", settings.QOS)
	add("--constraint", settings.Constraint)
	return append(args, settings.SbatchArgs...)
}

// exitNoEnd is the script's exit code if it cannot learn when its allocation ends.
const exitNoEnd = 75

// scriptFormat is the batch script. Its verbs take the command, the pool's setup, and exitNoEnd.
//
//   - The command comes first, since sbatch reads #SBATCH lines only up to there.
//   - The script looks up when its allocation ends, since a site may grant another limit than was asked
//     for. Before Slurm 23.02 only squeue knows it.
//   - It unsets the SLURM_ variables, since libraries that see them take each task for the job's only
//     rank.
//   - The worker replaces the shell, so that no other process has its token.
const scriptFormat = `#!/bin/bash
set -e
allot_command=(%s)
%s
allot_end=${SLURM_JOB_END_TIME:+limited $SLURM_JOB_END_TIME}
for allot_pause in 0 2 10 30; do
	[[ $allot_end ]] && break
	sleep $allot_pause
	allot_end=$(SLURM_TIME_FORMAT=%%s squeue --noheader --all --jobs="$SLURM_JOB_ID" --format='%%l %%e') || allot_end=
done
case $allot_end in
UNLIMITED\ *) ;;
*\ [0-9]*) allot_command+=(--until "${allot_end#* }") ;;
*) exit %d ;;
esac
for allot_name in ${!SLURM*}; do
	[[ $allot_name == SLURM_CONF* ]] || unset "$allot_name"
done
exec "${allot_command[@]}"
`

// script returns a worker's batch script. It holds no secret, since Slurm shows it to operators and to
// the job's own tasks.
func script(settings Settings, args []string) string {
	words := []string{quote(settings.AllotPath)}
	for _, arg := range args {
		words = append(words, quote(arg))
	}
	return fmt.Sprintf(scriptFormat, strings.Join(words, " "), strings.ReplaceAll(settings.Setup, "\r\n", "\n"), exitNoEnd)
}

// escapes also takes line breaks out of a word, since sbatch refuses a script with DOS line breaks, and
// looks for directives on every line.
var escapes = strings.NewReplacer(`'`, `'\''`, "\r", `'$'\r''`, "\n", `'$'\n''`)

// quote makes text one word to bash, on one line.
func quote(text string) string { return "'" + escapes.Replace(text) + "'" }

// jobEnvironment is all that a job starts with, in the format of --export-file. The rest
// of the server's environment describes another machine, and may hold its secrets.
func jobEnvironment(user submitter, worker map[string]string) string {
	env := map[string]string{"HOME": user.Home, "USER": user.Name, "LOGNAME": user.Name}
	for _, name := range append([]string{"PATH", "LD_LIBRARY_PATH"}, slurmSettings...) { // the script needs these to run squeue
		if value, set := os.LookupEnv(name); set {
			env[name] = value
		}
	}
	maps.Copy(env, worker)
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text.WriteString(name + "=" + env[name] + "\x00")
	}
	return text.String()
}
