package member

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allot/allot/internal/compat/spark"
)

// sharedPrefixes select the application's settings that its daemons must have too: how processes
// communicate, and where and how executors write.
var sharedPrefixes = []string{
	spark.AuthenticateKey, "spark.network.", "spark.rpc.", "spark.ssl.", "spark.redaction.", "spark.local.dir",
}

// daemonOptions make a small JVM that starts soon, and ends if its heap runs out.
const daemonOptions = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -XX:+ExitOnOutOfMemoryError"

func (m *member) daemonConf() spark.Conf {
	conf := spark.Conf{"spark.master.rest.enabled": "false", "spark.ui.killEnabled": "false"}
	for key, value := range m.plan.Conf {
		if slices.ContainsFunc(sharedPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			conf[key] = value
		}
	}
	// The daemons' web pages cannot be turned off, and show executors' output. From
	// Spark 4 on they can be locked, here with a key that is given to nobody.
	if exists(m.install.Home, "jars", "jjwt-impl-*.jar") {
		const filter = "org.apache.spark.ui.JWSFilter"
		conf["spark.ui.filters"] = filter
		conf["spark."+filter+".param.secretKey"] = base64.URLEncoding.EncodeToString([]byte(rand.Text() + rand.Text()))
	}
	return conf
}

func exists(pattern ...string) bool {
	paths, _ := filepath.Glob(filepath.Join(pattern...))
	return len(paths) > 0
}

// daemon returns the command for a class of org.apache.spark.deploy.
func (m *member) daemon(ctx context.Context, class string, conf spark.Conf, args ...string) (*exec.Cmd, error) {
	properties, err := m.writeProperties("daemon.conf", conf)
	if err != nil {
		return nil, err
	}
	args = append([]string{"org.apache.spark.deploy." + class, "--webui-port", "0", "--properties-file", properties}, args...)
	cmd := m.command(ctx, "spark-class", args)
	cmd.Env = append(cmd.Env, fmt.Sprintf("SPARK_DAEMON_MEMORY=%dm", spark.DaemonHeap), "SPARK_DAEMON_JAVA_OPTS="+daemonOptions)
	return cmd, nil
}

// master is a Spark master that has been started.
type master struct {
	cmd    *exec.Cmd
	log    string
	exited context.Context
}

// startMaster returns once the master listens. Its log is shown only if it fails.
func (m *member) startMaster(ctx context.Context, host string) (*master, error) {
	conf := m.daemonConf()
	conf["spark.port.maxRetries"] = "0" // the executors try only this port
	cmd, err := m.daemon(ctx, "master.Master", conf, "--host", host, "--port", m.network.port)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(m.dir, "master.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited, exit := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { _ = cmd.Wait(); exit(fmt.Errorf("it ended with %s", cmd.ProcessState)) }()
	started := &master{cmd, log.Name(), exited}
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
