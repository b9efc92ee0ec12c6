package launch

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// loginsVariable has a submitter's logins, as a JSON object by the images' references. They travel in the
// job's environment, and so are shown to nobody and are erased with it. No task gets the variable.
const loginsVariable = "ALLOT_REGISTRY_LOGINS"

// WithLogins returns a job's environment with the logins for its images, by their references.
func WithLogins(environ []string, logins map[string]string) []string {
	if len(logins) == 0 {
		return environ
	}
	env := taskenv.Parse(environ)
	text, _ := json.Marshal(logins) // a map of strings always can be
	env.Set(loginsVariable, string(text))
	return env.Entries()
}

// ImageToAPI returns the message that has a process run in an image. Relative sources are taken from dir.
func ImageToAPI(image job.Image, login, dir string) *allotv1.Image {
	message := &allotv1.Image{Ref: image.Ref, Workdir: image.Workdir, Login: login}
	for _, mount := range image.Mounts {
		if !filepath.IsAbs(mount.Source) {
			mount.Source = filepath.Join(dir, mount.Source)
		}
		message.Mounts = append(message.Mounts, mount.String())
	}
	return message
}

// describeImage tells a node which image a task runs in.
func (a *assembly) describeImage() {
	t := a.task
	if t.stage.Image.Ref == "" {
		return
	}
	var logins map[string]string
	text, _ := taskenv.Parse(t.Spec.Environ).Lookup(loginsVariable)
	_ = json.Unmarshal([]byte(text), &logins) // without a login, the registry says whether it needs one
	a.launch.Image = ImageToAPI(t.stage.Image, logins[t.stage.Image.Ref], workingDir(t.Spec, ""))
	// A member that joins late, or is replaced by itself, would wait for peers that have long begun.
	a.launch.AwaitsGang = t.stage.Gang && !t.stage.Elastic() &&
		!slices.ContainsFunc(t.stage.Roles, func(role job.Role) bool { return role.RestartAlone })
}

// followMount reports whether a task's directory lies in the target of a mount. If so, it becomes the
// image's workdir, and the launch gets the host's name for it, where its output and its files are found.
func (a *assembly) followMount() bool {
	launch := a.launch
	if launch.Image == nil || launch.Image.Workdir != "" {
		return false
	}
	// The container has the job's directory and then the mounts. It shows the deepest, and of equals the last.
	dir, top, deepest := launch.Dir, workingDir(a.task.Spec, ""), ""
	if _, inside := workdir.Within(top, dir); inside {
		deepest = top
	}
	for _, text := range launch.Image.Mounts {
		mount, _ := job.ParseMount(text) // the supervisor reports a failure
		target := filepath.Clean(cmp.Or(mount.Target, mount.Source))
		if below, inside := workdir.Within(target, dir); inside && len(target) >= len(deepest) {
			deepest, launch.Image.Workdir, launch.Dir = target, dir, filepath.Join(mount.Source, below)
		}
	}
	if launch.Image.Workdir == "" {
		return false
	}
	// The mount's source must exist, or a node that lacks the shared disk would make one on its own.
	launch.DirsToMake = min(launch.DirsToMake, int32(strings.Count(dir[len(deepest):], "/")))
	return true
}

// ofTerminal are all that a task in an image inherits, and then only if it has a terminal.
var ofTerminal = named("TERM", "COLORTERM", "COLUMNS", "LINES")

// leaveHostEnvironment drops the inherited variables of a task in an image, since they describe the
// host's programs. Slurm's jobs keep them, as they do under pyxis.
func (a *assembly) leaveHostEnvironment() {
	if stage := a.task.stage; stage.Image.Ref != "" && stage.Slurm == nil {
		a.env.Unset(slices.DeleteFunc(a.env.Names(), func(name string) bool { return stage.Terminal && ofTerminal.has(name) })...)
	}
}

// Image is what a supervisor knows of a task's image once it has been pulled.
type Image struct {
	Env       []string
	Dir       string // the task's directory in the container
	Libraries string // the folder of the driver's libraries; empty for a task without GPUs
}

// StepEnv returns the environment of a step's task in the image, given the one that it would have outside.
// commands is as Supervisor.SlurmCommands.
func (i *Image) StepEnv(outside []string, commands string) []string {
	a := assembly{launch: new(wire.Launch), env: taskenv.Parse(outside), supervisor: &Supervisor{Image: i, SlurmCommands: commands}}
	a.adoptImage()
	a.findDriver()
	a.offerSlurmCommands()
	return a.env.Entries()
}

// ofHost name folders of the host that a container is given, so an image has no say in them.
var ofHost = named(taskenv.SubmitDir, "CUDA_MPS_PIPE_DIRECTORY")

// adoptImage lays the image's variables over the inherited ones, and under the job's and allot's.
func (a *assembly) adoptImage() {
	image := a.supervisor.Image
	if image == nil {
		return
	}
	for _, place := range places {
		if place.name != "HOME" && !a.jobNames(place.name) { // the container makes a home
			a.env.Unset(place.name)
		}
	}
	own := taskenv.Parse(image.Env)
	own.SetDefault("PATH", taskenv.DefaultPath)
	own.Set("PWD", image.Dir)
	for _, name := range own.Names() {
		value, _ := own.Lookup(name)
		extended := slices.ContainsFunc(a.launch.Extensions, func(e *wire.Extension) bool { return e.Name == name })
		switch {
		case extended:
			a.env.Set(name, value)
		case ofTask.has(name) || isForeignRank(name) || ofHost.has(name):
		case strings.HasPrefix(name, "ALLOT_") || ofTorch.has(name) || slices.Contains(shareLimits, name) || name == "CUDA_DEVICE_ORDER":
			a.supply(name, value)
		default:
			a.propose(name, value)
		}
	}
}

// findDriver has the loader, and programs that search by themselves, find the host's driver in an image.
func (a *assembly) findDriver() {
	const variable = "LD_LIBRARY_PATH"
	if image := a.supervisor.Image; image != nil && image.Libraries != "" {
		if path, _ := a.env.Lookup(variable); !slices.Contains(filepath.SplitList(path), image.Libraries) {
			a.impose(variable, strings.TrimPrefix(path+":"+image.Libraries, ":"))
		}
	}
}
