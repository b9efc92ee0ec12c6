package spark

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/compat/spark"
)

// sparkVariable makes the test binary stand in for one of Spark's scripts.
const sparkVariable = "E2E_SPARK"

// sparkProcess is what the stand-in was given. It leaves that in a file named
// for its kind, task and attempt, such as Worker-1-2.json.
type sparkProcess struct {
	Pid       int
	Args, Env []string
	Conf      spark.Conf
	Modes     [2]os.FileMode // of the properties file and its folder
	Resources string
}

func (p sparkProcess) flag(name string) string { return p.Args[slices.Index(p.Args, name)+1] }

// installSparkStandIn puts a Spark and a Java in the sandbox. An application is a shell script.
func installSparkStandIn(s *harness.Sandbox) {
	self, err := os.Executable()
	s.Check(cmp.Or(err, os.MkdirAll(s.Path("spark/bin"), 0o755), os.MkdirAll(s.Path("spark/conf"), 0o755)))
	script := fmt.Sprintf("#!/bin/sh\n%s=1 exec %q", sparkVariable, self)
	s.Write("spark/bin/spark-class", script+` "$@"`)
	s.Write("spark/bin/spark-submit", script+` deploy.Submit "$@"`)
	s.Write("spark/bin/pyspark", script+` deploy.Submit "$@" app.py`)
	s.Write("spark/bin/java", "")
	s.Env = append(s.Env, "SPARK_HOME="+s.Path("spark"), "JAVA_HOME="+s.Path("spark"))
}

func awaitSpark(s *harness.Sandbox, name string) (p sparkProcess) {
	s.Helper()
	s.Await("Spark's "+name, func() bool { return json.Unmarshal([]byte(s.Read(name+".json")), &p) == nil })
	return p
}

func standInForSpark() (err error) {
	kind := strings.TrimPrefix(filepath.Ext(os.Args[1]), ".")
	p := sparkProcess{Pid: os.Getpid(), Args: os.Args[2:], Env: os.Environ()}
	properties := p.flag("--properties-file")
	p.Conf, err = spark.LoadConf(properties, nil)
	if err != nil {
		return err
	}
	for i, path := range []string{properties, filepath.Dir(properties)} {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		p.Modes[i] = info.Mode().Perm()
	}
	resources, _ := os.ReadFile(cmp.Or(p.Conf["spark.driver.resourcesFile"], p.Conf["spark.worker.resourcesFile"]))
	p.Resources = string(resources)
	if kind == "Worker" {
		executor := filepath.Join(p.flag("--work-dir"), "app-0", "0")
		if err := cmp.Or(os.MkdirAll(executor, 0o755), os.WriteFile(filepath.Join(executor, "stdout"), []byte("from an executor\n"), 0o644)); err != nil {
			return err
		}
	}
	record, err := json.Marshal(p)
	if err := cmp.Or(err, os.WriteFile(fmt.Sprintf("%s-%s-%s.json", kind, os.Getenv("ALLOT_TASK"), os.Getenv("ALLOT_ATTEMPT")), record, 0o600)); err != nil {
		return err
	}
	switch kind {
	case "Submit":
		shell, err := exec.LookPath("sh")
		return cmp.Or(err, syscall.Exec(shell, append([]string{"sh"}, p.Args[slices.Index(p.Args, "app.py"):]...), p.Env))
	case "Master":
		listener, err := net.Listen("tcp", net.JoinHostPort(p.flag("--host"), p.flag("--port")))
		if err != nil {
			return err
		}
		defer listener.Close()
	}
	time.Sleep(time.Hour)
	return nil
}
