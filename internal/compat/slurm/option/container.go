package option

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/model/job"
)

// containing lists the options of the plugin Pyxis that allot honours. The last four ask for what it does anyway.
func (o *Options) containing() []row {
	const both = Sbatch | Srun
	return []row{
		{"container-image=", both, "", getopt.Parsed(&o.Image.Ref, parseImage)},
		{"container-mounts=", both, "", o.addMounts},
		{"container-workdir=", both, "", getopt.Text(&o.Image.Workdir)},
		{"container-mount-home", both, "", getopt.On(&o.mountsHome)},
		{"no-container-mount-home", both, "", getopt.Ignore},
		{"no-container-remap-root", both, "", getopt.Ignore},
		{"no-container-entrypoint", both, "", getopt.Ignore},
		{"container-writable", both, "", getopt.Ignore},
	}
}

// parseImage turns [USER@][REGISTRY#]IMAGE[:TAG] into allot's reference. The user only picks a login in
// enroot's own file.
func parseImage(text string) (string, error) {
	if text == "" {
		return "", errors.New("it needs an image")
	} else if strings.HasPrefix(text, "oci:") || strings.HasPrefix(text, "docker-archive:") {
		return text, nil
	}
	text = strings.TrimPrefix(text, "docker://")
	if user, rest, has := strings.Cut(text, "@"); has && !strings.ContainsAny(user, "/#:") && !strings.HasPrefix(rest, "sha256:") {
		text = rest
	}
	return strings.Replace(text, "#", "/", 1), nil
}

// addMounts reads SOURCE[:TARGET[:FLAG+...]], with commas between them.
func (o *Options) addMounts(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		parts := strings.SplitN(text, ":", 3)
		if parts[0] == "tmpfs" || parts[0] == "umount" {
			return fmt.Errorf("%q: allot mounts only files and folders", text)
		}
		if len(parts) == 3 { // the other flags only tune a mount
			flags := strings.Split(parts[2], "+")
			parts = parts[:2]
			if slices.Contains(flags, "ro") {
				parts = append(parts, "ro")
			}
		}
		mount, err := job.ParseMount(strings.Join(parts, ":"))
		if err != nil {
			return err
		}
		o.Image.Mounts = append(o.Image.Mounts, mount)
	}
	return nil
}

// completeImage applies the defaults of Pyxis, once all options are known.
func (o *Options) completeImage(home string) {
	if o.Image.Ref == "" {
		if len(o.Image.Mounts) > 0 || o.Image.Workdir != "" {
			o.note("--container-mounts and --container-workdir have no effect without --container-image")
		}
		o.Image = job.Image{}
		return
	}
	o.Image.Workdir = cmp.Or(o.Image.Workdir, ".") // the image's own, if it has one
	if o.mountsHome && home != "" {
		o.Image.Mounts = slices.Insert(o.Image.Mounts, 0, job.Mount{Source: home})
	}
}
