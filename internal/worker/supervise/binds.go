package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/container"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/gpushare"
)

// systemDirs are never taken from the host for being a working directory, since they would hide the image.
var systemDirs = []string{"/", "/bin", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr", "/usr/bin", "/usr/lib", "/usr/local", "/usr/local/bin", "/var"}

func isSystemDir(path string) bool { return slices.Contains(systemDirs, filepath.Clean(path)) }

// jobDir returns the top of a task's own files: its copy of the snapshot, or else the submitter's directory.
func jobDir(env *taskenv.Env) string {
	snapshot, _ := env.Lookup(taskenv.SnapshotDir)
	submitted, _ := env.Lookup(taskenv.SubmitDir)
	return cmp.Or(snapshot, submitted)
}

// separateDirs deals with a cwd that only the image can have. That becomes the image's workdir. The launch
// keeps a directory of the host, from which its output file is found. The caller must have just the user's
// rights.
func separateDirs(message *wire.Launch) error {
	top, wanted := jobDir(taskenv.Parse(message.Env)), message.Image
	if wanted.Workdir != "" {
		return nil
	}
	_, own := workdir.Within(top, message.Dir)
	_, err := os.Stat(message.Dir)
	lacking := errors.Is(err, fs.ErrNotExist) && message.DirsToMake == 0 && (!own || isSystemDir(top))
	if (lacking || isSystemDir(message.Dir)) && len(message.GetFiles().GetOutputs()) > 0 {
		return fmt.Errorf("its outputs would be lost, since its directory %s is the image's own: leave out cwd, or choose one in a mount", message.Dir)
	}
	if lacking {
		wanted.Workdir, message.Dir = message.Dir, top
		if top == "" || checkDir(top) != nil {
			message.Dir = "/"
		}
	}
	return nil
}

// imageFacts returns what a launch needs to know of its image. dir is its directory on the host.
func (a *attempt) imageFacts(wanted *allotv1.Image, config image.Config, dir string) *launch.Image {
	facts := &launch.Image{Env: config.Env, Dir: dir}
	switch {
	case filepath.IsAbs(wanted.Workdir):
		facts.Dir = wanted.Workdir
	case wanted.Workdir != "" && len(config.Dir) > len("/"):
		facts.Dir = filepath.Join(config.Dir, wanted.Workdir)
	case wanted.Workdir != "":
		facts.Dir = filepath.Join(dir, wanted.Workdir)
	}
	if a.hasGPUs() {
		facts.Libraries = container.LibraryDir
	}
	return facts
}

func (a *attempt) hasGPUs() bool { return a.granted.GetGpuShare() > 0 }

// describeContainer lists what a process needs from the host. env is its complete environment, and dir
// its directory on the host.
func (a *attempt) describeContainer(s starter, wanted *allotv1.Image, entries []string, dir string) (*wire.Container, error) {
	env, c := taskenv.Parse(entries), new(wire.Container)
	c.Home, _ = env.Lookup("HOME")
	for _, file := range a.images.fence.GetClosed() {
		c.Hidden = append(c.Hidden, file.Path)
	}
	share := func(path string, readOnly bool) {
		if filepath.IsAbs(path) && !isSystemDir(path) {
			c.Binds = append(c.Binds, &wire.Bind{Source: path, Target: path, ReadOnly: readOnly, Optional: true})
		}
	}
	variable := func(name string) string { value, _ := env.Lookup(name); return value }

	if a.hasGPUs() {
		container.AddDriver(c, device.Sysroot())
		share(cmp.Or(variable(gpushare.MPSPipes), gpushare.DefaultMPSPipes), false)
	}
	share(variable(taskenv.SubmitDir), false)
	share(variable(taskenv.SnapshotDir), false)
	share(variable(taskenv.Inputs), false)
	share(filepath.Dir(variable(taskenv.Report)), false)
	share(variable("ALLOT_BIN"), true)
	_, socket, _ := strings.Cut(variable(taskenv.Supervisor), ":")
	share(socket, false)
	if a.batch != nil {
		share(a.batch.dir, true)
	}
	switch {
	case filepath.IsAbs(wanted.Workdir):
	case wanted.Workdir != "":
		share(dir, false)
	case isSystemDir(dir):
		s.print("the working directory " + dir + " is the image's own, so what is written there will be discarded")
	default: // without this bind, results could land in a folder of the image, and be lost
		c.Binds = append(c.Binds, &wire.Bind{Source: dir, Target: dir})
	}
	for _, text := range wanted.Mounts {
		mount, err := job.ParseMount(text)
		if err != nil {
			return nil, err
		}
		c.Binds = append(c.Binds, &wire.Bind{Source: mount.Source, Target: cmp.Or(mount.Target, mount.Source), ReadOnly: mount.ReadOnly})
	}
	return c, nil
}
