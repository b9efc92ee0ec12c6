package mesostest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// longestGrace keeps a test from waiting minutes for a task that ignores SIGTERM.
const longestGrace = 5 * time.Second

// execute runs a task's command in a sandbox, into which it fetches local files only.
func (m *Master) execute(t *task) error {
	command, sandbox := t.info.Command, m.tb.TempDir()
	for _, uri := range command.URIs {
		if !uri.Executable {
			return fmt.Errorf("%s could not be run", uri.Value)
		}
		if err := os.Symlink(strings.TrimPrefix(uri.Value, "file://"), filepath.Join(sandbox, uri.OutputFile)); err != nil {
			return err
		}
	}
	output, err := os.Create(filepath.Join(sandbox, "stderr"))
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := &exec.Cmd{Path: command.Value, Args: command.Arguments, Dir: sandbox, Stdout: output, Stderr: output}
	cmd.Env = append(slices.Clone(m.options.AgentEnv), "MESOS_SANDBOX="+sandbox)
	for _, variable := range command.Environment.Variables {
		entry, err := variable.Resolve()
		if err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, entry)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	t.kill = func() { killTree(cmd.Process, min(t.info.Grace(), longestGrace)) }
	m.processes.Go(func() {
		_ = cmd.Wait() // the state has the outcome
		if printed, _ := os.ReadFile(output.Name()); m.tb.Failed() {
			m.tb.Logf("the Mesos task %s printed:\n%s", t.info.Name, printed)
		}
		defer m.lock()()
		state := map[bool]string{true: "TASK_FINISHED", false: "TASK_FAILED"}[cmd.ProcessState.Success()]
		t.kill = nil
		if t.stopping {
			state = "TASK_KILLED"
		}
		m.end(t, state, "", "Command ended with "+cmd.ProcessState.String())
	})
	return nil
}

// killTree signals all of a task's processes, as Mesos's executor does. The deepest
// go first, which is the worst order for a worker.
func killTree(root *os.Process, grace time.Duration) {
	tree := []*os.Process{root}
	for i := 0; i < len(tree); i++ {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", tree[i].Pid))
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			for child := range strings.FieldsSeq(string(children)) {
				pid, err := strconv.Atoi(child)
				if process, findErr := os.FindProcess(pid); cmp.Or(err, findErr) == nil {
					tree = append(tree, process)
				}
			}
		}
	}
	signal := func(sig syscall.Signal) {
		for _, process := range slices.Backward(tree) {
			_ = process.Signal(sig) // it may have ended
		}
	}
	signal(syscall.SIGTERM)
	time.AfterFunc(grace, func() { signal(syscall.SIGKILL) })
}
