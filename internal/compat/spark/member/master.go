package member

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/allot/allot/internal/compat/spark"
)

// classPathVariable has the entries that Spark's scripts add to its class path.
const classPathVariable = "SPARK_DIST_CLASSPATH"

// master is a Spark master that has been started.
type master struct {
	cmd    *exec.Cmd
	log    string
	remote *remote // nil if it is Spark's own master
	exited context.Context
}

// startMaster returns once the master listens, which is AllotMaster if own is set. Its log is shown only
// if it fails.
func (m *member) startMaster(ctx context.Context, host string, own bool) (*master, error) {
	conf := m.daemonConf()
	conf["spark.port.maxRetries"] = "0" // the executors try only this port
	class := "org.apache.spark.deploy.master.Master"
	if own {
		class = masterClass
	}
	cmd, err := m.daemon(ctx, class, conf, "--host", host, "--port", m.network.port)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(m.dir, "master.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the reach of a shell's Ctrl-C
	started := &master{cmd: cmd, log: log.Name()}
	if own {
		// Spark's launcher gives the daemons' options only to the classes that it knows.
		env := m.install.Env
		cmd.Env = append(cmd.Env, classPathVariable+"="+strings.TrimSuffix(m.dir+":"+env[classPathVariable], ":"),
			fmt.Sprintf("SPARK_DRIVER_MEMORY=%dm", spark.DaemonHeap), "JAVA_TOOL_OPTIONS="+env["JAVA_TOOL_OPTIONS"]+" "+daemonOptions)
		started.remote, err = attachRemote(cmd)
		if err != nil {
			return nil, err
		}
		defer cmd.ExtraFiles[0].Close()
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited, exit := context.WithCancelCause(context.WithoutCancel(ctx))
	started.exited = exited
	go func() { _ = cmd.Wait(); exit(fmt.Errorf("it ended with %s", cmd.ProcessState)) }()
	if _, err := m.network.awaitMaster(exited, host); err != nil {
		started.kill()
		return nil, fmt.Errorf("the Spark master did not start: %w\n%s", err, started.logTail())
	}
	return started, nil
}

// kill ends the master at once, since it has nothing to save.
func (m *master) kill() {
	_ = m.cmd.Process.Kill() // it may have ended already
	<-m.exited.Done()
}

func (m *master) logTail() []byte {
	const most = 8 << 10
	text, _ := os.ReadFile(m.log)
	return text[max(0, len(text)-most):]
}
