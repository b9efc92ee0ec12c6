package supervise

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

// The test binary also plays these programs, which are named by its first argument.
func init() {
	switch append(os.Args, "")[1] {
	case "trainer":
		playTrainer()
	case "deaf-wrapper":
		signal.Notify(make(chan os.Signal, 1), unix.SIGTERM)
		cmd := exec.Command(os.Args[2], os.Args[3:]...)
		cmd.Stdout = os.Stdout
		_ = cmd.Run()
		os.Exit(0)
	}
}

// playTrainer saves on SIGTERM or SIGUSR1, if its loader outlasts the step that it is in.
func playTrainer() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGUSR1)
	loader := exec.Command("sh", "-c", "sleep 600; : from multiprocessing.spawn")
	loader.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if loader.Start() != nil {
		os.Exit(1)
	}
	fmt.Println("training")
	got := <-signals
	time.Sleep(200 * time.Millisecond)
	if !alive(loader.Process.Pid) || len(signals) > 0 {
		fmt.Println("disturbed")
		os.Exit(1)
	}
	fmt.Println("saved on", unix.SignalName(got.(unix.Signal)))
	os.Exit(0)
}

// training orders a bash script in which $T runs the trainer.
func (r *rig) training(script string) *wire.Order {
	self, err := os.Executable()
	expect.OK(r.T, err)
	order := r.order("bash", "-c", script)
	order.Launch.Env = append(order.Launch.Env, "SELF="+self, "T="+self+" trainer")
	return order
}

// train returns once the script's trainer runs.
func (r *rig) train(script string) {
	r.Helper()
	r.start(r.training(script))
	r.lines(1)
}

func (r *rig) wantSaved(signal string) {
	r.Helper()
	if stdout, stderr := r.output(); !strings.Contains(stdout, "saved on "+signal+"\n") {
		r.Errorf("it did not save on %s: stdout %q, stderr %q", signal, stdout, stderr)
	}
}

// With an hour of grace, these end only if nothing waits for a later turn.
func TestTrainerSavesUnderEachWrapper(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"none":                     `exec $T`,
		"a script":                 `$T; echo moved on`,
		"a pipeline":               `$T | cat | tee log`,
		"a substituted reader":     `exec > >(tee log); $T; echo moved on`,
		"a trap":                   `trap 'exit 1' TERM; $T; echo moved on`,
		"a trap and a pipeline":    `trap 'exit 1' TERM; $T | tee log; echo moved on`,
		"a trap that passes it on": `$T & trap 'kill $!; wait; exit' TERM; wait`,
		"a shell that ignores it":  `trap '' TERM; $T & wait`,
		"a named pipe":             `mkfifo log; cat <log & $T >log`,
		"timeout":                  `exec timeout 600 $T`,
		"a trap above timeout":     `timeout 600 $T & trap 'kill $!; wait; exit' TERM; wait`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.train(script)
			r.stop(time.Hour)
			r.result()
			r.wantSaved("SIGTERM")
			if stdout, _ := r.output(); strings.Contains(stdout, "moved on") {
				t.Error("the script went on to its next command")
			}
		})
	}
}

// What reads its output dies first, and it prints more than a pipe holds.
func TestTrainerSavesThoughItsOutputIsCaptured(t *testing.T) {
	t.Parallel()
	const saver = `save() { head -c 200000 /dev/zero && echo saved on SIGTERM >&3; exit; }
		trap save TERM; echo training >&3; while :; do sleep 0.05; done`
	for name, script := range map[string]string{
		"by a substitution": `result=$(bash saver); echo moved on`,
		"by a loop":         `while read -r line; do :; done < <(bash saver)`,
		"as an argument":    `wc <(bash saver); echo moved on`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.write("saver", saver, 0o644)
			r.train("exec 3>&1; " + script)
			r.stop(time.Hour)
			r.result()
			r.wantSaved("SIGTERM")
		})
	}
}

func TestWhatAWrapperKeepsArrivesWithinTheGrace(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"a trap":                     `trap : TERM; $T & wait; wait`,
		"a program":                  `exec $SELF deaf-wrapper $T`,
		"a detached one":             `trap : TERM; ($T &); while :; do sleep 0.05; done`,
		"a reader that outlives EOF": `sleep 600 | $T`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.train(script)
			r.stop(8 * time.Second)
			r.lines(2)
			r.wantSaved("SIGTERM")
		})
	}
}

// torchrun ends all of its ranks' process groups as soon as one rank has failed.
func TestRankThatSavesIsSafeFromItsLauncher(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("torchrun", `#!/bin/bash
		set -m
		sleep 600 & plain=$!
		$T & saver=$!
		trap 'kill -- -$saver; exit 1' TERM
		wait $plain; for ((i = 0; i < 20000; i++)); do :; done; kill -- -$saver`, 0o755)
	r.train("exec ./torchrun")
	r.stop(time.Hour)
	r.result()
	r.wantSaved("SIGTERM")
}

func TestSlowReaderHasAllTheGraceAfterTheTaskExits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := r.order("bash", "-c", `exec > >(sleep 5; cat); echo last`) // longer than readerWait
	order.Grace = durationpb.New(time.Hour)
	r.want(r.run(order), exited, 0)
	stdout, _ := r.output()
	expect.Equal(t, "stdout", stdout, "last\n")
}

func TestReaderFinishesAfterTheTaskExits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.want(r.run(r.order("bash", "-c", `exec > >(sleep 0.1; cat); echo last`)), exited, 0)
	stdout, _ := r.output()
	expect.Equal(t, "stdout", stdout, "last\n")
}
