package spark

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// The roles of an application's gang, and allot's command that runs them.
const (
	DriverRole    = "driver"
	ExecutorRole  = "executor"
	MemberCommand = "spark-member"
	// ProfileMember is the first argument of MemberCommand in a ProfileRole. In the others that is the role.
	ProfileMember = "profile"
)

// Settings that the members of the gang read.
const (
	AuthenticateKey = "spark.authenticate"
	SecretKey       = "spark.authenticate.secret"
	// RenumberKey hides other GPUs from a member, and tells Spark that the member's own are 0, 1 and so
	// on.
	RenumberKey = "spark.allot.renumberGpus"
	// ShareFenceKey puts the members on a node behind one fence, as in any other gang.
	ShareFenceKey = "spark.allot.shareFence"
)

// The memory of Spark's daemons. The driver has a Spark master beside it, and each executor a Spark
// worker.
const (
	DaemonHeap resource.MiB = 128
	// DaemonMemory is all the memory that one daemon takes, together with the process that watches it.
	DaemonMemory resource.MiB = 384
)

// PlanVariable is the environment variable that holds a job's Plan. Settings can be secrets, and the
// environment is the part of a job that allot shows to nobody.
const PlanVariable = "ALLOT_SPARK_PLAN"

// maxPlanBytes bounds a Plan's JSON. With the variable's name, it stays within Linux's limit on one
// variable.
const maxPlanBytes = 127 << 10

// Plan is what the members of the gang hand to Spark. Stored jobs hold its JSON.
type Plan struct {
	Conf   Conf     `json:"conf"`
	Flags  []string `json:"flags"`
	Shell  Shell    `json:"shell,omitempty"`
	Python bool     `json:"python,omitempty"` // the driver is in Python
}

// Dynamic reports whether the application uses dynamic allocation.
func (p Plan) Dynamic() bool { return strings.EqualFold(p.Conf[dynamicKey], "true") }

// Plan returns the value of PlanVariable for one job, with a new secret.
func (a *Application) Plan() (string, error) {
	conf := Conf{
		"spark.ui.port":        "0",
		"spark.ui.killEnabled": "false", // the node's other users reach the page too
	}
	maps.Copy(conf, a.submission.Conf)
	conf[AuthenticateKey], conf[SecretKey] = "true", rand.Text()
	plan := Plan{Conf: conf, Flags: a.submission.Flags, Shell: a.submission.Shell, Python: a.submission.isPython()}
	if plan.Shell != "" && a.Name != "" { // a shell's script gives a name, which only a later flag overrides
		plan.Flags = append([]string{"--name", a.Name}, plan.Flags...)
	}
	text, err := json.Marshal(plan)
	if len(text) > maxPlanBytes {
		return "", fmt.Errorf("the settings take %d KiB, which is more than the limit of %d KiB", len(text)>>10, maxPlanBytes>>10)
	}
	return string(text), err
}

// Roles returns the gang that runs a.
func (a *Application) Roles() []job.Role {
	driver, executor := newRole(DriverRole, a.Driver, 1), newRole(ExecutorRole, a.Executor, a.Executors.Most)
	driver.Leader, executor.RestartAlone = true, true
	if !a.Executors.Rigid {
		executor.MinTasks = new(a.Executors.Least)
	}
	if a.Executors.Dynamic {
		executor.InitialTasks = new(a.Executors.Initial)
	}
	const placeholder = "{" + job.IndexParam + "}"
	for _, arg := range a.submission.Command {
		driver.Command = append(driver.Command, strings.ReplaceAll(arg, placeholder, "{"+placeholder+"}"))
	}
	return []job.Role{driver, executor}
}

func newRole(name string, size Size, tasks int) job.Role {
	request := size.Request()
	request.Memory += DaemonMemory
	command := []string{"/bin/sh", "-c", `exec "$ALLOT_BIN" ` + MemberCommand + ` "$@"`, "sh", name}
	return job.Role{Name: name, Command: command, Tasks: tasks, Resources: request}
}
