// Package member runs one member of a Spark application's gang, on its node. A member is either the
// driver together with a Spark master, or a Spark worker with room for one executor.
package member

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/allot/allot/internal/compat/spark"
)

type member struct {
	plan    spark.Plan
	install spark.Install // its Env is the environment for Spark's processes
	network network
	dir     string // the member's own folder, which other users cannot enter
}

// Run runs the member with the given role, and returns the exit code of its main Spark process. The
// driver runs command, which is the application and its arguments.
func Run(ctx context.Context, role string, command []string) (code int, err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	m := &member{}
	if err := json.Unmarshal([]byte(os.Getenv(spark.PlanVariable)), &m.plan); err != nil {
		return 0, errors.New("this command is for the jobs that `allot spark-submit` makes")
	}
	_ = os.Unsetenv(spark.PlanVariable) // cannot fail on Unix
	m.network, err = findNetwork()
	if err != nil {
		return 0, err
	}
	m.install, err = spark.FindInstall()
	if err != nil {
		return 0, fmt.Errorf("on the node %s: %w", os.Getenv("ALLOT_NODE"), err)
	}
	folder, err := makeFolder()
	if err != nil {
		return 0, err
	}
	m.dir = folder.Name()
	defer folder.Close()
	defer os.RemoveAll(m.dir)
	m.prepareEnv()

	switch role {
	case spark.DriverRole:
		code, err = m.drive(ctx, command)
	case spark.ExecutorRole:
		code, err = m.execute(ctx)
	default:
		err = fmt.Errorf("%q is not a role in a Spark application", role)
	}
	if err != nil && ctx.Err() != nil {
		return 128 + int(syscall.SIGTERM), nil // the member was told to stop, which is not a fault
	}
	return code, err
}

// drive runs a Spark master and the application's driver.
func (m *member) drive(ctx context.Context, command []string) (int, error) {
	host := m.network.masterBinding()
	var agent string
	var agentErr error
	var building sync.WaitGroup
	building.Go(func() { agent, agentErr = m.buildExitAgent(ctx, command) })
	master, err := m.startMaster(ctx, host)
	building.Wait()
	if err != nil {
		return 0, err
	}
	defer master.kill()
	if agentErr != nil && ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, "allot: a thread that outlives the application will keep this job running, "+
			"since the exit agent did not compile: %v\n", agentErr)
	} else if agent != "" {
		m.install.Env["SPARK_SUBMIT_OPTS"] += " " + agent
	}

	conf := m.plan.Conf
	conf["spark.driver.host"], conf["spark.driver.bindAddress"] = host, host
	if err := m.assignDevices(conf, spark.Driver, spark.Driver); err != nil {
		return 0, err
	}
	properties, err := m.writeProperties("driver.conf", conf)
	if err != nil {
		return 0, err
	}
	args := []string{"--master", m.network.url(host), "--deploy-mode", "client", "--properties-file", properties}
	return run(m.command(ctx, "spark-submit", append(append(args, m.plan.Flags...), command...)))
}

// execute runs a Spark worker, on which the master starts one executor.
func (m *member) execute(ctx context.Context) (int, error) {
	size, err := m.plan.Conf.Size(spark.Executor)
	if err != nil {
		return 0, err
	}
	conf := m.daemonConf()
	if err := m.assignDevices(conf, spark.Executor, spark.Worker); err != nil {
		return 0, err
	}
	master, own, err := m.network.findMaster(ctx)
	if err != nil {
		return 0, err
	}
	work := filepath.Join(m.dir, "work")
	worker, err := m.daemon(ctx, "worker.Worker", conf, "--host", own, "--port", "0", "--work-dir", work,
		"--cores", fmt.Sprint(size.Cores), "--memory", fmt.Sprintf("%dm", size.Heap), m.network.url(master))
	if err != nil {
		return 0, err
	}
	defer relayOutput(work, os.Stdout, os.Stderr)()
	code, err := run(worker)
	return max(code, 1), err // always a failure, so that the executor is replaced
}

// command returns a call of one of Spark's scripts, which gets SIGTERM when ctx ends.
func (m *member) command(ctx context.Context, script string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, m.install.Program(script), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = m.install.Env.Entries(), os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

// run returns cmd's exit code as a shell gives it.
func run(cmd *exec.Cmd) (int, error) {
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

// write makes a file that only the member's user can read, and returns its path.
func (m *member) write(name string, content []byte) (string, error) {
	path := filepath.Join(m.dir, name)
	return path, os.WriteFile(path, content, 0o600)
}

func (m *member) writeProperties(name string, conf spark.Conf) (string, error) {
	text, err := conf.Properties()
	if err != nil {
		return "", err
	}
	return m.write(name, text)
}
