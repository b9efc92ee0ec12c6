// Package member runs one member of a Spark application's gang, on its node. A member is either the
// driver together with a Spark master, or a Spark worker with room for one executor.
//
// With dynamic allocation the driver's member also allocates (allocate, allocator). It asks the master
// what Spark wants (remote), resizes the gang to match, and starts an executor on each new worker.
package member

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/allot/allot/internal/compat/spark"
)

// ErrNoJob is the error of a member that was started by hand.
var ErrNoJob = errors.New("this command is for the jobs that `allot spark-submit` makes")

type member struct {
	plan    spark.Plan
	install spark.Install // its Env is the environment for Spark's processes
	network network
	dir     string // the member's own folder, which other users cannot enter
	inShell atomic.Bool
}

// Run runs a member of gang, and returns the exit code of its main Spark process. kind and args are the
// arguments that the member's role gives to spark.MemberCommand.
func Run(ctx context.Context, kind string, args []string, gang Gang) (code int, err error) {
	m := &member{}
	ctx, stop := m.stopOnSignals(ctx)
	defer stop()
	if err := json.Unmarshal([]byte(os.Getenv(spark.PlanVariable)), &m.plan); err != nil {
		return 0, ErrNoJob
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

	code, err = m.runAs(ctx, kind, args, gang)
	if err != nil && ctx.Err() != nil {
		return 128 + int(syscall.SIGTERM), nil // the member was told to stop, which is not a fault
	}
	return code, err
}

func (m *member) runAs(ctx context.Context, kind string, args []string, gang Gang) (_ int, err error) {
	var size spark.Size
	switch kind {
	case spark.DriverRole:
		return m.drive(ctx, args, gang)
	case spark.ExecutorRole:
		size, err = m.plan.ExecutorSize()
	case spark.ProfileMember:
		size.Devices, err = spark.ProfileDevices(args)
	default:
		err = fmt.Errorf("%q is not a role in a Spark application", kind)
	}
	if err != nil {
		return 0, err
	}
	return m.execute(ctx, size)
}

// stopOnSignals returns a context that ends when the member is told to stop. Once a shell runs, Ctrl-C is
// meant for that.
func (m *member) stopOnSignals(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := context.WithCancel(parent)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	go func() {
		for sig := range signals {
			if typed := sig == syscall.SIGINT || sig == syscall.SIGQUIT; !typed || !m.inShell.Load() {
				stop()
			}
		}
	}()
	return ctx, stop
}

// drive runs a Spark master and the application's driver.
func (m *member) drive(ctx context.Context, command []string, gang Gang) (int, error) {
	ownMaster, err := m.buildClasses(ctx, command)
	if err != nil {
		return 0, err
	}
	host := m.network.masterBinding()
	master, err := m.startMaster(ctx, host, ownMaster)
	if err != nil {
		return 0, err
	}
	defer master.kill()

	ctx, abort := context.WithCancel(ctx)
	defer abort()
	driver, err := m.driverCommand(ctx, host, command)
	if err != nil {
		return 0, err
	}
	var allocating sync.WaitGroup
	var failure error
	if m.plan.Dynamic() {
		allocating.Go(func() {
			if err := allocate(ctx, m.plan, master.remote, gang); ctx.Err() == nil {
				failure = fmt.Errorf("the application can get no more executors: %w\n%s", err, master.logTail())
				abort()
			}
		})
	}
	m.inShell.Store(m.plan.Shell != "")
	code, err := run(driver)
	abort()
	master.kill() // it may owe an answer
	allocating.Wait()
	return code, cmp.Or(failure, err)
}

func (m *member) driverCommand(ctx context.Context, host string, command []string) (*exec.Cmd, error) {
	conf := maps.Clone(m.plan.Conf)
	conf["spark.driver.host"], conf["spark.driver.bindAddress"] = host, host
	size, err := conf.Size(spark.Driver)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(m.locate(size.Devices), m.writeResources(conf, spark.Driver, size.Devices)); err != nil {
		return nil, err
	}
	properties, err := m.writeProperties("driver.conf", conf)
	if err != nil {
		return nil, err
	}
	args := []string{"--master", m.network.url(host), "--deploy-mode", "client", "--properties-file", properties}
	driver := m.command(ctx, cmp.Or(string(m.plan.Shell), "spark-submit"), slices.Concat(args, m.plan.Flags, command))
	if m.plan.Shell != "" {
		driver.Stdin = os.Stdin
	}
	return driver, nil
}

// execute runs a Spark worker, on which the master starts one executor.
func (m *member) execute(ctx context.Context, size spark.Size) (int, error) {
	if err := m.locate(size.Devices); err != nil {
		return 0, err
	}
	if m.plan.Dynamic() {
		// Spark would put any profile's executor on any worker with room. So the worker offers too little for
		// Spark to choose it, and tells the allocator which member it is.
		size.Cores, size.Heap = 1, 1
		size.Devices = append(size.Devices, spark.Request{Spelling: rankResource, Addresses: []string{strconv.Itoa(m.network.rank)}})
	}
	conf := m.daemonConf()
	if err := m.writeResources(conf, spark.Worker, size.Devices); err != nil {
		return 0, err
	}
	master, own, err := m.network.findMaster(ctx)
	if err != nil {
		return 0, err
	}
	work := filepath.Join(m.dir, "work")
	worker, err := m.daemon(ctx, "org.apache.spark.deploy.worker.Worker", conf, "--host", own, "--port", "0", "--work-dir", work,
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
