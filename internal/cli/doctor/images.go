package doctor

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/worker/supervise"
)

// imageFacts are what decides whether a worker can run images.
type imageFacts struct {
	trial    error             // of an empty container
	settings map[string]string // the kernel's, by their names for sysctl
	binary   string
}

// The settings that forbid user namespaces.
const (
	namespaceLimit  = "user.max_user_namespaces"
	debianSwitch    = "kernel.unprivileged_userns_clone"
	appArmorSetting = "kernel.apparmor_restrict_unprivileged_userns"
)

func (w worker) examineImages(ctx context.Context, owner unixuser.User) Finding {
	if owner.UID != os.Geteuid() {
		return found("images", OK, "not tried, since the worker is another user's; run `allot doctor` as that user")
	}
	facts := imageFacts{settings: map[string]string{}}
	facts.binary, _ = os.Executable() // it is only for the advice
	for _, name := range []string{namespaceLimit, debianSwitch, appArmorSetting} {
		facts.settings[name] = strings.TrimSpace(read("/proc/sys/" + strings.Replace(name, ".", "/", 1)))
	}
	// The trial is on the disk of the worker's home, if there is one yet.
	dir, err := os.MkdirTemp(string(w.home), "doctor-")
	if err != nil {
		dir, err = os.MkdirTemp("", "allot-doctor-")
	}
	facts.trial = err
	if err == nil {
		defer os.RemoveAll(dir)
		facts.trial = supervise.TryImages(ctx, dir)
	}
	return facts.judge()
}

func (f imageFacts) judge() Finding {
	if f.trial == nil {
		return found("images", OK, "tasks can run in images")
	}
	finding := found("images", Warn, "jobs with an image will not come here: %v", f.trial)
	const allow = "as root: echo %s=%d >/etc/sysctl.d/60-allot.conf && sysctl --system; then restart the worker"
	switch {
	case f.settings[namespaceLimit] == "0":
		return finding.fix(fmt.Sprintf(allow, namespaceLimit, 65536))
	case f.settings[debianSwitch] == "0":
		return finding.fix(fmt.Sprintf(allow, debianSwitch, 1))
	case strings.Contains(f.trial.Error(), "overlay"):
		return finding.fix("give the worker --image-cache on a local disk with ext4, XFS or Btrfs")
	case f.settings[appArmorSetting] == "1":
		return finding.fix(fmt.Sprintf("as root: echo 'abi <abi/4.0>, profile allot %q flags=(unconfined) { userns, }' >/etc/apparmor.d/allot && "+
			"apparmor_parser -r /etc/apparmor.d/allot; then restart the worker", f.binary))
	}
	return finding.fix("run the worker on Linux 5.12 or later, outside any container or unit that forbids user namespaces")
}
