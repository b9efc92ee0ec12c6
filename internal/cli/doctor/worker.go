package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/logind"
)

const workerUnit = "allot-worker"

// worker is the process whose cgroup, limits and session tasks inherit. It is this machine's worker if
// one is found. Otherwise it is this process, which stands in for a worker started from the same shell.
type worker struct {
	pid  int
	kind workerKind
	home home.Home
}

type workerKind string

const (
	service    workerKind = "the service " + workerUnit
	background workerKind = "the worker of `allot up`"
	unstarted  workerKind = "a worker that is started from this shell"
)

func findWorker(ctx context.Context, server serverFacts) worker {
	own, _ := home.Default() // if there is no home, examineDisks reports that
	pid := int(server.about.GetPid())
	if server.address.Socket != "" && strings.HasSuffix(read(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00"+local.DaemonCommand+"\x00") {
		return worker{pid, background, own}
	}
	pid, _ = strconv.Atoi(unitProperty(ctx, workerUnit, "MainPID"))
	if pid > 0 {
		return worker{pid, service, home.MachineWide}
	}
	return worker{os.Getpid(), unstarted, own}
}

// unitProperty returns a property of a systemd service, or "" if systemd does not answer.
func unitProperty(ctx context.Context, unit, property string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	printed, _ := exec.CommandContext(ctx, "systemctl", "show", "--value", "--property="+property, unit+".service").Output()
	return strings.TrimSpace(string(printed))
}

func (w worker) examine(ctx context.Context) []Finding {
	owner := w.owner()
	exposure, err := logind.Worker{PID: w.pid, User: owner}.Exposure(ctx)
	findings := []Finding{
		found("worker", OK, "what follows is about %s", w.kind),
		w.judgeCgroups(cgroup.Inspect(w.pid, owner.UID), owner),
		w.judgeLogout(exposure, err, owner),
		w.judgeLimits(read(fmt.Sprintf("/proc/%d/limits", w.pid)), hasEntries("/sys/class/infiniband")),
		w.examineImages(ctx, owner),
	}
	return append(findings, examineDisks(w.home, owner.UID == os.Geteuid())...)
}

// owner returns the user whom the worker runs as. It reads /proc/PID/status, since /proc/PID itself
// belongs to root once a process has hidden its token.
func (w worker) owner() unixuser.User {
	owner := unixuser.User{UID: os.Geteuid()}
	if _, rest, ok := strings.Cut(read(fmt.Sprintf("/proc/%d/status", w.pid)), "\nUid:"); ok {
		_, _ = fmt.Sscan(rest, &owner.UID)
	}
	if self, err := unixuser.Self(); err == nil && self.UID == owner.UID {
		return self
	}
	if named, err := user.LookupId(strconv.Itoa(owner.UID)); err == nil {
		owner.Name = named.Username
	}
	return owner
}

func (w worker) judgeCgroups(grant cgroup.Grant, owner unixuser.User) Finding {
	var held, loose []string
	for _, part := range []struct {
		name    string
		granted bool
	}{{"CPUs", grant.CPU}, {"memory", grant.Memory}, {"processes", grant.Pids}} {
		if part.granted {
			held = append(held, part.name)
		} else {
			loose = append(loose, part.name)
		}
	}
	if len(loose) == 0 {
		return found("cgroups", OK, "the kernel holds each task to its CPUs, memory and processes")
	}
	finding := found("cgroups", Warn, "no cgroup holds a task to its %s", english.WordSeries(loose, "or"))
	if len(held) > 0 {
		finding.Detail += "; one does to its " + strings.Join(held, " and ")
	}
	scope := "systemd-run --user --scope -p Delegate=yes allot up"
	if owner.UID == 0 { // root's own manager does not mark what it delegates
		scope = strings.Replace(scope, " --user", "", 1)
	}
	switch {
	case !grant.Unified:
		return finding.fix("boot with systemd.unified_cgroup_hierarchy=1, for cgroup v2")
	case grant.Own && owner.UID != 0:
		return finding.fix("sudo systemctl edit user@.service, add Delegate=cpu memory pids under [Service], and reboot")
	case grant.Own, w.kind == service:
		return finding.fix("give the worker's unit Delegate=yes, or its container the cpu, memory and pids controllers")
	case w.kind == background:
		return finding.fix("allot down, then: " + scope)
	}
	return finding.fix(scope)
}

func (w worker) judgeLogout(exposure logind.Exposure, unknown error, owner unixuser.User) Finding {
	const keepIPC = "set RemoveIPC=no in /etc/systemd/logind.conf, then: sudo systemctl kill --signal=HUP systemd-logind"
	linger := "sudo loginctl enable-linger " + owner.Name
	var finding Finding
	switch {
	case unknown != nil:
		return found("logout", OK, "no logind answers, so a logout ends nothing (%v)", unknown)
	case exposure.SessionKilled:
		finding = found("logout", Fail, "the end of the login session kills the worker and its tasks").fix(linger + ", then start the worker again")
	case exposure.ManagerStopped:
		finding = found("logout", Fail, "%s's last logout ends the worker and its tasks", owner.Name).fix(linger)
	case exposure.IPCRemoved:
		finding = found("logout", Fail, "a user's last logout deletes their tasks' shared memory and semaphores").fix(keepIPC)
	default:
		return found("logout", OK, "a logout ends no task")
	}
	if w.kind == unstarted {
		finding.Status, finding.Detail = Warn, finding.Detail+"; a worker tries to prevent that as it starts"
	}
	return finding
}

// judgeLimits checks the limits that tasks inherit, given the text of /proc/PID/limits. Locked memory
// matters only with RDMA.
func (w worker) judgeLimits(limits string, rdma bool) Finding {
	var shown, low, settings []string
	for _, limit := range []struct {
		row, unit, item string
		column          int // 0 for the soft limit; 1 for the hard one, which counts for open files since allot raises the soft one
		least           uint64
		wanted          string
		matters         bool
	}{
		{"open files", "LimitNOFILE", "nofile", 1, 8192, "524288", true},
		{"processes", "LimitNPROC", "nproc", 0, 4096, "unlimited", true},
		{"locked memory", "LimitMEMLOCK", "memlock", 0, unix.RLIM_INFINITY, "unlimited", rdma}, // RDMA pins its buffers
	} {
		_, rest, _ := strings.Cut(limits, "Max "+limit.row)
		columns := strings.Fields(rest)
		if len(columns) < 2 || !limit.matters {
			continue
		}
		text := limit.row + " " + columns[limit.column]
		shown = append(shown, text)
		if n, err := strconv.ParseUint(columns[limit.column], 10, 64); err != nil || n >= limit.least {
			continue
		}
		setting := "`* - " + limit.item + " " + limit.wanted + "`"
		if w.kind == service {
			setting = limit.unit + "=infinity"
		}
		low, settings = append(low, text), append(settings, setting)
	}
	if len(low) == 0 {
		return found("limits", OK, "%s", strings.Join(shown, ", "))
	}
	finding, lines := found("limits", Warn, "tasks inherit low limits: %s", strings.Join(low, ", ")), strings.Join(settings, " and ")
	if w.kind == service {
		return finding.fix("sudo systemctl edit " + workerUnit + ", add " + lines + " under [Service], and restart it")
	}
	return finding.fix("add " + lines + " to /etc/security/limits.conf, log in again, and start the worker again")
}
