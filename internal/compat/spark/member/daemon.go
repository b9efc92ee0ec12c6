package member

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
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

// daemon returns the command for a Spark master or worker.
func (m *member) daemon(ctx context.Context, class string, conf spark.Conf, args ...string) (*exec.Cmd, error) {
	properties, err := m.writeProperties("daemon.conf", conf)
	if err != nil {
		return nil, err
	}
	args = append([]string{class, "--webui-port", "0", "--properties-file", properties}, args...)
	cmd := m.command(ctx, "spark-class", args)
	cmd.Env = append(cmd.Env, fmt.Sprintf("SPARK_DAEMON_MEMORY=%dm", spark.DaemonHeap), "SPARK_DAEMON_JAVA_OPTS="+daemonOptions)
	return cmd, nil
}
