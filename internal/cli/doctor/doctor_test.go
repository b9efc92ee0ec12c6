package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/logind"
)

// has expects a finding of this check and status, with words in its detail or its fix.
func has(t *testing.T, check string, status Status, words string, findings ...Finding) {
	t.Helper()
	for _, f := range findings {
		if f.Check == check && f.Status == status && strings.Contains(f.Detail+" "+f.Fix, words) {
			return
		}
	}
	t.Errorf("no %s of %s with %q in %+v", status, check, words, findings)
}

func TestGPUs(t *testing.T) {
	with := func(card device.CardDiagnosis) gpuFacts {
		card.Device = resource.Device{Address: "0", UUID: "GPU-a", Model: "A100"}
		return gpuFacts{Diagnosis: device.Diagnosis{Vendor: "NVIDIA", Cards: []device.CardDiagnosis{card}}}
	}
	has(t, "driver", OK, "no GPU", gpuFacts{}.judge()...)
	has(t, "driver", Fail, "mismatch reboot", gpuFacts{Diagnosis: device.Diagnosis{Warnings: []device.Warning{{Text: "mismatch", Fix: "reboot"}}}}.judge()...)
	has(t, "gpu 0", Fail, "--id=GPU-a --compute-mode=DEFAULT", with(device.CardDiagnosis{ComputeMode: "Prohibited"}).judge()...)
	has(t, "gpu 0", Fail, "--gpu-reset", with(device.CardDiagnosis{Health: device.Health{Fault: "Reset", AwaitsReset: true}}).judge()...)
	has(t, "gpu 0", Warn, "no new task", with(device.CardDiagnosis{Health: device.Health{Drain: "Drain P2P"}}).judge()...)
	has(t, "persistence", Warn, "--persistence-mode=1", with(device.CardDiagnosis{PersistenceMode: "Disabled"}).judge()...)
	has(t, "persistence", OK, "does not say", with(device.CardDiagnosis{}).judge()...)

	facts := with(device.CardDiagnosis{ComputeMode: "Exclusive_Process"})
	has(t, "gpu 0", Warn, "one task at a time", facts.judge()...)
	has(t, "mps", Warn, "nvidia-cuda-mps-control -d", facts.judge()...)
	facts.mps, facts.fabricIdle, facts.KernelLog = true, true, os.ErrPermission
	has(t, "gpu 0", OK, "Exclusive_Process", facts.judge()...)
	has(t, "fabric", Fail, "enable --now nvidia-fabricmanager", facts.judge()...)
	has(t, "xids", Warn, "dmesg_restrict", facts.judge()...)
}

func TestACardThatItsWorkerHasWithdrawnIsNotCalledWell(t *testing.T) {
	judge := func(connected bool, uuid, state string) []Finding {
		card := device.CardDiagnosis{Device: resource.Device{Address: "0", UUID: "GPU-a", Model: "A100"}}
		facts := gpuFacts{Diagnosis: device.Diagnosis{Cards: []device.CardDiagnosis{card}}}
		facts.addWithdrawals([]*allotv1.Node{{Connected: connected, Devices: []*allotv1.Device{{Uuid: uuid, State: state, Reason: "an Xid"}}}})
		return facts.judge()
	}
	has(t, "gpu 0", Fail, "an Xid", judge(true, "GPU-a", "faulty")...)
	has(t, "gpu 0", Warn, "no new task: an Xid", judge(true, "GPU-a", "draining")...)
	has(t, "gpu 0", OK, "A100", judge(true, "GPU-a", "ready")...)
	has(t, "gpu 0", OK, "A100", judge(true, "GPU-b", "faulty")...)
	has(t, "gpu 0", OK, "A100", judge(false, "GPU-a", "faulty")...)
}

func TestCgroupsAndLogout(t *testing.T) {
	user, w := unixuser.User{Name: "u", UID: 1000}, worker{kind: background}
	has(t, "cgroups", OK, "the kernel holds", w.judgeCgroups(cgroup.Grant{CPU: true, Memory: true, Pids: true}, user))
	has(t, "cgroups", Warn, "allot down, then: systemd-run --user --scope", w.judgeCgroups(cgroup.Grant{Unified: true}, user))
	has(t, "cgroups", Warn, "systemd-run --scope", w.judgeCgroups(cgroup.Grant{Unified: true}, unixuser.User{}))
	has(t, "cgroups", Warn, "edit user@.service", w.judgeCgroups(cgroup.Grant{Unified: true, Own: true, Memory: true, Pids: true}, user))
	has(t, "cgroups", Warn, "unified_cgroup_hierarchy=1", w.judgeCgroups(cgroup.Grant{Memory: true}, user))

	has(t, "logout", OK, "ends no task", w.judgeLogout(logind.Exposure{}, nil, user))
	has(t, "logout", Fail, "enable-linger u", w.judgeLogout(logind.Exposure{ManagerStopped: true}, nil, user))
	has(t, "logout", Fail, "RemoveIPC=no", w.judgeLogout(logind.Exposure{IPCRemoved: true}, nil, user))
	has(t, "logout", Warn, "as it starts", worker{kind: unstarted}.judgeLogout(logind.Exposure{SessionKilled: true}, nil, user))
}

const limits = `Limit                     Soft Limit           Hard Limit           Units
Max processes             unlimited            unlimited            processes
Max open files            1024                 524288               files
Max locked memory         8388608              8388608              bytes
`

func TestLimits(t *testing.T) {
	has(t, "limits", OK, "open files 524288, processes unlimited", worker{}.judgeLimits(limits, false))
	has(t, "limits", Warn, "LimitMEMLOCK=infinity", worker{kind: service}.judgeLimits(limits, true))
	has(t, "limits", Warn, "`* - nofile 524288`", worker{}.judgeLimits(strings.Replace(limits, "524288", "4096", 1), false))
}

func FuzzLimits(f *testing.F) {
	f.Add(limits)
	f.Fuzz(func(t *testing.T, text string) {
		if finding := (worker{}).judgeLimits(text, true); (finding.Status == OK) != (finding.Fix == "") {
			t.Errorf("%q gave %+v", text, finding)
		}
	})
}

func TestDisks(t *testing.T) {
	dir := t.TempDir()
	unmade := measure(filepath.Join(dir, "a", "b"), true)
	expect.OK(t, unmade.err)
	expect.Equal(t, "the size", unmade.size, measure(dir, true).size)
	expect.OK(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	has(t, "disk", Fail, "cannot write", measure(filepath.Join(dir, "file", "home"), true).judgeHome())
	has(t, "disk", Fail, "not a directory", measure(filepath.Join(dir, "file"), true).judgeHome())
	has(t, "tmp", Fail, "no such file", examineTemp(filepath.Join(dir, "missing")))

	has(t, "disk", Fail, "is full", disk{free: 1 << 20}.judgeHome())
	has(t, "disk", Fail, "no inodes", disk{free: 1 << 40, noInodes: true}.judgeHome())
	has(t, "disk", Warn, "only 1.0 GiB", disk{free: 1 << 30}.judgeHome())
	has(t, "disk", Warn, "a reboot loses", disk{free: 1 << 40, inMemory: true}.judgeHome())
	has(t, "shm", Warn, "--shm-size", disk{size: 64 << 20}.judgeShm())
}

func TestServerAndClock(t *testing.T) {
	server := serverFacts{
		about: &allotv1.GetServerResponse{Version: "v2"},
		nodes: []*allotv1.Node{{Name: "new", Version: "v2"}, {Name: "old", Version: "v1"}, {Name: "down"}},
	}
	has(t, "server", OK, "is also v2", server.judge("v2")...)
	has(t, "server", Warn, "is v2, and this program is v3", server.judge("v3")...)
	has(t, "workers", Warn, "1 node, such as old", server.judge("v2")...)
	has(t, "server", Fail, "allot login", serverFacts{err: connect.NewError(connect.CodeUnauthenticated, errors.New("revoked"))}.judge("v2")...)

	has(t, "clock", OK, "agrees", judgeClock(false, server))
	server.skew = time.Minute
	has(t, "clock", Warn, "set-ntp", judgeClock(true, server))
}
