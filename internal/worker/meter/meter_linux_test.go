package meter

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
)

// start returns once the script has printed a line.
func start(t *testing.T, script string) {
	cmd := exec.Command("sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start sh", err)
	}
	t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); _ = cmd.Wait() })
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
}

func TestProcessesAddUp(t *testing.T) {
	start(t, `for i in 1 2 3; do dd if=/dev/zero bs=20M count=1 2>/dev/null | sleep 600 & done; echo; wait`)
	var m Meter
	for deadline := time.Now().Add(time.Minute); m.Seen() < 60 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		m.Sample()
	}
	if got := m.Peak(); got < 60 || got > 70 {
		t.Errorf("three processes of 20Mi hold %s", got)
	}
}

func TestForksCountTheirSharedPagesOnce(t *testing.T) {
	start(t, `x=$(printf %08000000d 0); for i in 1 2 3 4 5 6 7 8 9 10; do (sleep 600; :) & done; echo; wait`)
	var m Meter
	m.Sample()
	if m.Seen() < 7 || m.Seen() > 45 {
		t.Errorf("eleven processes that share 8 MB hold %s", m.Seen())
	}
}

func TestBothWaysFindTheSameChildren(t *testing.T) {
	start(t, `sleep 600 & sleep 600 & echo; wait`)
	all := Descendants(os.Getpid())
	if len(all) != 3 {
		t.Fatalf("found %v", all)
	}
	search := searchChildren()
	if got := append(search(os.Getpid()), slices.Sorted(slices.Values(search(all[0])))...); !slices.Equal(got, append(all[:1:1], slices.Sorted(slices.Values(all[1:]))...)) {
		t.Errorf("the search found %v, and the lists %v", got, all)
	}
}
