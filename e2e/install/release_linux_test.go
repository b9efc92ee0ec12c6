//go:build integration

package install

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// overlay is this machine as a mount and a network namespace see it, in which changes to
// the system's folders are kept in memory. Its commands know nothing of the checkout.
type overlay struct {
	*harness.Sandbox
	holder int
}

func newOverlay(s *harness.Sandbox) *overlay {
	standIn, err := filepath.Abs("testdata/systemctl")
	s.Check(err)
	s.Env = append(slices.DeleteFunc(s.Env, func(entry string) bool { return strings.HasPrefix(entry, "ALLOT_HOME=") }),
		"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	holder := exec.Command("unshare", "--mount", "--net", "sh", "-ec", `
		mount -t tmpfs none /run
		for dir in /etc /usr /var /lib; do
			[ ! -L $dir ] || continue
			mkdir -p /run/upper$dir /run/work$dir
			mount -t overlay -o lowerdir=$dir,upperdir=/run/upper$dir,workdir=/run/work$dir none $dir
		done
		rm -rf /var/lib/allot /etc/allot /usr/local/bin/allot /usr/sbin/policy-rc.d
		mkdir -p /run/systemd/system
		install "$0" /usr/bin/systemctl
		echo ready
		exec sleep infinity`, standIn)
	holder.Env = s.Env
	s.Cleanup(func() {
		if s.Failed() {
			s.Logf("server:\n%s\nworker:\n%s", s.Read("allot-server.log"), s.Read("allot-worker.log"))
		}
	})
	return &overlay{s, s.Launch(holder).Says("ready").Pid}
}

func (m *overlay) shell(script string) *exec.Cmd {
	cmd := exec.Command("nsenter", "--target", strconv.Itoa(m.holder), "--mount", "--net", "bash", "-ec", `cd "$HOME"; `+script)
	cmd.Env = m.Env
	return cmd
}

// prints runs a script, which must succeed and print want.
func (m *overlay) prints(script, want string) {
	m.Helper()
	if p := m.Launch(m.shell(script)).Exits(0); strings.TrimSpace(p.Stdout()) != want {
		m.Fatalf("want %q: %s", want, p)
	}
}

func (m *overlay) startServices() {
	m.Helper()
	m.prints("systemctl start allot-server allot-worker", "")
	m.Await("a node", func() bool { return m.shell("allot nodes | grep -q ready").Run() == nil })
}

// buildRelease puts this machine's target in a folder named for the version.
func buildRelease(s *harness.Sandbox, version string) {
	s.Helper()
	if output, err := exec.Command(harness.InProject("packaging/release"), "-o", s.Path(version), "-v", version, "linux/"+runtime.GOARCH).CombinedOutput(); err != nil {
		s.Fatalf("%v\n%s", err, output)
	}
}

func TestReleaseArchiveHoldsAStaticProgram(t *testing.T) {
	s := harness.New(t)
	buildRelease(s, "1.0.0")
	m := newOverlay(s)
	m.prints("cd 1.0.0; sha256sum --check SHA256SUMS", fmt.Sprintf("allot_1.0.0_%[1]s.deb: OK\nallot_1.0.0_linux_%[1]s.tar.gz: OK", runtime.GOARCH))
	folder := "allot_1.0.0_linux_" + runtime.GOARCH
	m.prints("tar -xf 1.0.0/*.tar.gz; install "+folder+"/allot /usr/local/bin; allot version", "allot v1.0.0")
	m.prints("allot run --local --declare gpu=1 --gpu 0.5 printenv ALLOT_GPU_SHARE ALLOT_BIN; rm /usr/local/bin/allot", "0.5\n/usr/local/bin/allot")
	program, err := elf.Open(m.Path(folder + "/allot"))
	m.Check(err)
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		m.Error("the program is not static")
	}
}

func TestReleasePackageInstallsUpgradesAndGoes(t *testing.T) {
	s := harness.New(t)
	buildRelease(s, "1.0.0-rc1")
	buildRelease(s, "1.0.0")
	m := newOverlay(s)
	const noServices = "! systemctl is-active allot-server && ! systemctl is-active allot-worker"
	m.prints("dpkg --install 1.0.0-rc1/*.deb >&2; allot version; "+noServices, "allot v1.0.0-rc1")
	m.prints("find /etc/systemd -name 'allot*'; stat -c %a /etc/allot/worker.env", "600")
	// Before version 254 systemd ignores that one key.
	m.prints("systemd-analyze verify /lib/systemd/system/allot-*.service &>verdict; sed '/Unknown key.*DelegateSubgroup/d' verdict", "")
	m.prints("cd /usr/share; bash -n bash-completion/completions/allot; grep -l __complete zsh/vendor-completions/_allot fish/vendor_completions.d/allot.fish | wc -l", "2")

	m.prints("echo 'ALLOT_FLAGS=--node-name n --declare gpu=2 --declare cpus=4' >>/etc/allot/worker.env", "")
	m.startServices()
	m.prints("ss --no-header --listening --tcp --udp", "")
	m.Check(os.Chmod(filepath.Dir(m.Dir), 0o711))
	m.prints(`cd /; setpriv --reuid=nobody --regid=nogroup --clear-groups env -i PATH="$PATH" E2E_SANDBOX="$HOME" HOME=/ allot run --gpu 0.5 id -un`, "nobody")

	survivor := m.Launch(m.shell(`allot run --gpu 1 sh -c 'echo $ALLOT_ATTEMPT; ` + harness.UntilReleased + `; echo $ALLOT_ATTEMPT'`)).Says("1\n")
	m.prints("dpkg --refuse-downgrade --install 1.0.0/*.deb >&2; allot version", "allot v1.0.0")
	m.Await("both to start anew", func() bool {
		return strings.Contains(m.Read("allot-server.log"), "version=v1.0.0\n") && strings.Count(m.Read("allot-worker.log"), "joined the server") > 1 &&
			strings.Contains(m.Read("allot-worker.log"), "version=v1.0.0\n")
	})
	m.Release()
	if survivor.Exits(0).Stdout() != "1\n1\n" {
		m.Errorf("the task did not run through the upgrade: %s", survivor)
	}
	m.prints("allot run --gpu 2 printenv ALLOT_NODE", "n")

	m.prints("dpkg --remove allot >&2; test ! -e /usr/bin/allot; grep -c gpu=2 /etc/allot/worker.env; "+noServices, "1")
	m.prints("dpkg --purge allot >&2; test ! -e /etc/allot; dpkg --install 1.0.0/*.deb >&2", "")
	m.prints("systemctl start allot-server", "")
	m.Await("the server", func() bool { return m.shell("allot nodes").Run() == nil })
	m.prints("allot logs 1; allot logs 2; systemctl stop allot-server", "nobody\n1\n1")
}

func TestTheWorkersUnitWaitsForFabricManager(t *testing.T) {
	s := harness.New(t)
	verify := s.Program("systemd-analyze", "verify", harness.InProject("packaging/systemd/allot-worker.service"))
	verify.Env = append(verify.Env, "SYSTEMD_LOG_LEVEL=debug") // which prints the unit as systemd has read it
	read, _ := verify.CombinedOutput()                         // it fails where allot is not installed
	if !strings.Contains(string(read), "After: nvidia-fabricmanager.service") || strings.Contains(string(read), "Requires: nvidia") {
		t.Errorf("systemd reads the unit as:\n%s", read)
	}
}
