package spark

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
)

// Flags are spark-submit's own flags.
type Flags struct {
	set            *pflag.FlagSet
	overrides      []string
	propertiesFile string
	extraFiles     []string
	loadDefaults   bool
}

// keyFlags are the flags that each set one key. The environment variable applies if neither the flag
// nor the key is given.
var keyFlags = []struct{ name, key, variable, help string }{
	{"name", nameKey, "", "the application's `name`, and the job's"},
	{"queue", queueKey, "", "the allot `queue`: a path below root, or a leaf's name"},
	{"num-executors", instancesKey, "SPARK_EXECUTOR_INSTANCES", "the `number` of executors (default 2)"},
	{"total-executor-cores", maxCoresKey, "", "the most `cores` for all executors together"},
	{"executor-cores", "spark.executor.cores", "SPARK_EXECUTOR_CORES",
		"the `cores` of each executor (default: enough to fill its devices with tasks)"},
	{"executor-memory", "spark.executor.memory", "SPARK_EXECUTOR_MEMORY", "the heap `size` of each executor (default 1g)"},
	{"driver-cores", "spark.driver.cores", "", "the driver's `cores` (default 1)"},
	{"driver-memory", "spark.driver.memory", "SPARK_DRIVER_MEMORY", "the driver's heap `size` (default 1g)"},
	{"master", masterKey, "", "a `URL` that is replaced: the job has a master of its own"},
	{"deploy-mode", deployModeKey, "", "a `mode` that is replaced: the driver runs on a node"},
	{"remote", remoteKey, "", ""},
}

// passedFlags are the flags that are passed on to Spark unchanged.
var passedFlags = []struct{ name, help string }{
	{"class", "the main `class` of a Java or Scala application"},
	{"jars", "`jars` for the driver and the executors"},
	{"packages", "Maven `coordinates` of more jars"},
	{"exclude-packages", "Maven `coordinates` to leave out"},
	{"repositories", "more Maven `repositories`"},
	{"py-files", "`files` for Python's path"},
	{"files", "`files` for each executor's directory"},
	{"archives", "`archives` to unpack in each executor's directory"},
	{"driver-java-options", "Java `options` for the driver"},
	{"driver-library-path", "more library `paths` for the driver"},
	{"driver-class-path", "more class `paths` for the driver"},
	{"driver-default-class-path", ""},
	{"proxy-user", "the Hadoop `user` to act as"},
	{"principal", "the Kerberos `principal`"},
	{"keytab", "the Kerberos keytab `file`"},
}

// BindFlags adds spark-submit's flags to set.
func BindFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{set: set}
	text := func(name, help string) {
		set.String(name, "", help)
		set.Lookup(name).Hidden = help == ""
	}
	set.StringArrayVarP(&f.overrides, "conf", "c", nil, "a setting, as `KEY=VALUE`")
	set.StringVar(&f.propertiesFile, "properties-file", "", "a `file` of settings, in place of spark-defaults.conf")
	set.StringArrayVar(&f.extraFiles, "extra-properties-file", nil, "a `file` of settings that override the former")
	set.BoolVar(&f.loadDefaults, "load-spark-defaults", false, "read spark-defaults.conf even beside --properties-file")
	for _, flag := range keyFlags {
		text(flag.name, flag.help)
	}
	for _, flag := range passedFlags {
		text(flag.name, flag.help)
	}
	set.BoolP("verbose", "v", false, "have Spark print its arguments and settings")
	set.Bool("supervise", false, "")
	set.Lookup("supervise").Hidden = true
	text("kill", "")
	text("status", "")
	return f
}

// Submission is one call of spark-submit.
type Submission struct {
	Conf    Conf
	Flags   []string // the flags that are passed on to Spark
	Command []string // the application and its arguments, or a shell's arguments
	Shell   Shell    // empty for an application
}

// Shell is one of Spark's interactive shells, by the name of its script.
type Shell string

// The shells of Spark.
const (
	ScalaShell  Shell = "spark-shell"
	PythonShell Shell = "pyspark"
)

// isPython reports whether the driver is in Python, as a dry run with no application may be.
func (s Submission) isPython() bool {
	if s.Shell != "" {
		return s.Shell == PythonShell
	}
	return len(s.Command) == 0 || strings.HasSuffix(s.Command[0], ".py")
}

// Submission gathers the settings with Spark's precedence. From the highest to the lowest, that is: a
// setting's own flag, --conf, the files given, spark-defaults.conf, and the environment.
func (f *Flags) Submission(install Install, command []string) (Submission, error) {
	switch {
	case f.set.Changed("kill"):
		return Submission{}, errors.New("--kill is for a standing Spark master: use `allot cancel JOB`")
	case f.set.Changed("status"):
		return Submission{}, errors.New("--status is for a standing Spark master: use `allot show JOB`")
	}
	conf, err := f.load(install.confDir())
	if err != nil {
		return Submission{}, err
	}
	for _, flag := range keyFlags {
		if given := f.set.Lookup(flag.name); given.Changed {
			conf[flag.key] = strings.TrimSpace(given.Value.String())
		} else if value := install.Env[flag.variable]; value != "" && !conf.has(flag.key) {
			conf[flag.key] = strings.TrimSpace(value)
		}
	}
	if on, _ := f.set.GetBool("supervise"); on {
		conf[superviseKey] = "true"
	}
	submission := Submission{Conf: conf, Command: command}
	for _, flag := range passedFlags {
		if given := f.set.Lookup(flag.name); given.Changed {
			submission.Flags = append(submission.Flags, "--"+flag.name, given.Value.String())
		}
	}
	if on, _ := f.set.GetBool("verbose"); on {
		submission.Flags = append(submission.Flags, "--verbose")
	}
	return submission, nil
}

func (f *Flags) load(confDir string) (Conf, error) {
	conf := Conf{}
	if confDir != "" && (f.propertiesFile == "" || f.loadDefaults) {
		defaults, err := LoadConf(filepath.Join(confDir, "spark-defaults.conf"), nil)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("reading Spark's defaults: %w", err)
		}
		maps.Copy(conf, defaults)
	}
	for _, path := range append([]string{f.propertiesFile}, f.extraFiles...) {
		layer, err := LoadConf(path, nil)
		if err != nil {
			return nil, err
		}
		maps.Copy(conf, layer)
	}
	overrides, err := LoadConf("", f.overrides)
	maps.Copy(conf, overrides)
	return conf, err
}
