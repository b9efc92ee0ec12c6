package spark

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// HomeVariable names Spark's folder.
const HomeVariable = "SPARK_HOME"

// Env is a process's environment, by name.
type Env map[string]string

func parseEnv(entries []string) Env {
	env := Env{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}

// Entries returns e as NAME=VALUE.
func (e Env) Entries() (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		entries = append(entries, name+"="+e[name])
	}
	return entries
}

// Install is Spark on this machine.
type Install struct {
	Home string // absolute; empty if neither SPARK_HOME nor PATH gives one
	Env  Env    // this process's environment, after spark-env.sh has run
}

// FindInstall finds Spark through SPARK_HOME or PATH, and checks that Java is there too. Even after an
// error, the result can be used to read settings.
func FindInstall() (Install, error) {
	home, missing := findHome()
	install := Install{Home: home, Env: parseEnv(os.Environ())}
	install.Env[HomeVariable] = home
	unloaded := install.loadEnv()
	return install, cmp.Or(missing, unloaded, install.checkJava())
}

// Program returns the path of one of Spark's scripts.
func (i Install) Program(name string) string { return filepath.Join(i.Home, "bin", name) }

func (i Install) confDir() string {
	if dir := i.Env["SPARK_CONF_DIR"]; dir != "" || i.Home == "" {
		return dir
	}
	return filepath.Join(i.Home, "conf")
}

// findHome returns Spark's folder. If the folder lacks Spark's programs, it is returned along with the
// error, since it may still have settings.
func findHome() (home string, err error) {
	home = os.Getenv(HomeVariable)
	source := fmt.Sprintf("%s is %s", HomeVariable, home)
	if home == "" {
		submit, err := exec.LookPath("spark-submit")
		if err != nil {
			return "", fmt.Errorf("cannot find Spark: %s is not set, and spark-submit is not on PATH", HomeVariable)
		}
		home, err = homeOf(submit)
		if err != nil {
			return "", fmt.Errorf("cannot find the Spark of %s, so set %s: %w", submit, HomeVariable, err)
		}
		source = fmt.Sprintf("%s is not set and PATH has %s", HomeVariable, submit)
	}
	home, err = filepath.Abs(home)
	if err != nil {
		return "", err
	}
	for _, name := range []string{"spark-submit", "spark-class"} {
		if err := checkProgram(Install{Home: home}.Program(name)); err != nil {
			return home, fmt.Errorf("cannot find Spark: %s, but %w", source, err)
		}
	}
	return home, nil
}

// homeOf returns the Spark folder that a spark-submit belongs to. A spark-submit from pip or conda lies
// outside that folder, beside a script that finds it.
func homeOf(submit string) (string, error) {
	submit, err := filepath.EvalSymlinks(submit)
	if err != nil {
		return "", err
	}
	bin := filepath.Dir(submit)
	finder := filepath.Join(bin, "find_spark_home.py")
	if !exists(finder) {
		return filepath.Dir(bin), nil
	}
	python := filepath.Join(bin, "python3")
	if !exists(python) {
		python = cmp.Or(os.Getenv("PYSPARK_PYTHON"), "python3")
	}
	home, err := outputOf(exec.Command(python, finder))
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", python, finder, err)
	}
	return strings.TrimSpace(home), nil
}

// loadEnv runs spark-env.sh as Spark's scripts would. It also tells those scripts not to run it again,
// since it could undo what allot sets later.
func (i *Install) loadEnv() error {
	const loaded = "SPARK_ENV_LOADED"
	script := filepath.Join(i.confDir(), "spark-env.sh")
	if i.confDir() == "" || i.Env[loaded] != "" || !exists(script) {
		return nil
	}
	i.Env[loaded], i.Env["SPARK_CONF_DIR"] = "1", i.confDir()
	cmd := exec.Command("bash", "-c", `set -a; . "$0" >&2; env -0`, script)
	cmd.Env = i.Env.Entries()
	entries, err := outputOf(cmd)
	if err == nil && entries == "" {
		err = errors.New("it calls exit")
	}
	if err != nil {
		return fmt.Errorf("running %s: %w", script, err)
	}
	i.Env = parseEnv(strings.Split(entries, "\x00"))
	return nil
}

func (i Install) checkJava() error {
	if home := i.Env["JAVA_HOME"]; home != "" {
		if err := checkProgram(filepath.Join(home, "bin", "java")); err != nil {
			return fmt.Errorf("cannot find Java: JAVA_HOME is %s, but %w", home, err)
		}
		return nil
	}
	for _, dir := range filepath.SplitList(i.Env["PATH"]) {
		if checkProgram(filepath.Join(dir, "java")) == nil {
			return nil
		}
	}
	return errors.New("cannot find Java, which Spark needs: JAVA_HOME is not set, and java is not on PATH")
}

func checkProgram(path string) error {
	switch info, err := os.Stat(path); {
	case err != nil:
		return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	case info.IsDir() || info.Mode()&0o111 == 0:
		return fmt.Errorf("%s is not executable", path)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// outputOf returns cmd's stdout, or an error with its stderr.
func outputOf(cmd *exec.Cmd) (string, error) {
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		return "", fmt.Errorf("%w: %s", err, strings.TrimSpace(string(exit.Stderr)))
	}
	return string(output), err
}
