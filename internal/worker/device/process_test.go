package device

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/worker/device/smitest"
)

const claimantVar = "ALLOT_TEST_CLAIMANT"

func TestMain(m *testing.M) {
	smitest.Main()
	if node := os.Getenv(claimantVar); node != "" {
		if err := actAsClaimant(node, os.Args[1], os.Args[2]); err != nil {
			fmt.Println("error:", err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// actAsClaimant obeys commands on stdin, answers each with a line, and releases
// its claims at the end of the input.
func actAsClaimant(node, amount, uid string) error {
	if id, _ := strconv.Atoi(uid); id != os.Getuid() {
		if err := syscall.Setuid(id); err != nil {
			return err
		}
	}
	inventory, err := Discover(context.Background(), fourGPUs("amount="+amount))
	if err != nil {
		return err
	}
	fmt.Println("ready")
	claims := &Claims{}
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		switch commands.Text() {
		case "claim":
			claims, err = inventory.Claim(ClaimOptions{Holder: node})
			if err != nil {
				return err
			}
			fmt.Println(strings.Join(addressesIn(claims.Capacity)["gpu"], " "))
		case "start": // a task on the first GPU, which runs until the test closes descriptor 3
			task := exec.Command("/bin/sh", "-c", "read line")
			task.Stdin = os.NewFile(3, "lifeline")
			task.ExtraFiles, _ = claims.take(claims.Capacity.Devices[:1])
			fmt.Println(task.Start())
		}
	}
	return claims.Release()
}

// claimant is a process that claims some of four GPUs.
type claimant struct {
	t        *testing.T
	cmd      *exec.Cmd
	commands io.WriteCloser
	answers  *bufio.Scanner
	lifeline *os.File
}

func startClaimant(t *testing.T, node string, amount, uid int) *claimant {
	t.Helper()
	self, err := os.Executable()
	expect.OK(t, err)
	c := &claimant{t: t, cmd: exec.CommandContext(t.Context(), self, strconv.Itoa(amount), strconv.Itoa(uid))}
	c.cmd.Env = append(os.Environ(), claimantVar+"="+node, "GORACE=atexit_sleep_ms=0")
	c.commands, err = c.cmd.StdinPipe()
	expect.OK(t, err)
	stdout, err := c.cmd.StdoutPipe()
	expect.OK(t, err)
	c.answers = bufio.NewScanner(stdout)
	taskEnd, lifeline, err := os.Pipe()
	expect.OK(t, err)
	defer taskEnd.Close()
	c.cmd.ExtraFiles, c.lifeline = []*os.File{taskEnd}, lifeline
	expect.OK(t, c.cmd.Start())
	t.Cleanup(func() { _, _ = lifeline.Close(), c.cmd.Wait() })
	if answer := c.answer(); answer != "ready" {
		t.Fatalf("%s said %q", node, answer)
	}
	return c
}

func (c *claimant) answer() string {
	c.answers.Scan()
	return c.answers.Text()
}

func (c *claimant) expect(command, want string) *claimant {
	c.t.Helper()
	fmt.Fprintln(c.commands, command)
	if got := c.answer(); got != want {
		c.t.Fatalf("%s gave %q, want %q", command, got, want)
	}
	return c
}

func (c *claimant) kill() {
	expect.OK(c.t, c.cmd.Process.Kill())
	_ = c.cmd.Wait()
}

func (c *claimant) exit() {
	c.t.Helper()
	expect.OK(c.t, c.commands.Close())
	if last := c.answer(); last != "" {
		c.t.Errorf("at its exit it said %q", last)
	}
	expect.OK(c.t, c.cmd.Wait())
}

func TestRacingProcesses(t *testing.T) {
	bareHost(t)
	for amount, want := range map[int][]string{0: {"0 1 2 3"}, 1: {"0", "1", "2", "3"}, 2: {"0 1", "2 3"}, 3: {"0 1 2"}} {
		for range 3 {
			var all, winners []*claimant
			for i := range 5 {
				all = append(all, startClaimant(t, fmt.Sprint("n", i), amount, os.Getuid()))
			}
			for _, c := range all {
				fmt.Fprintln(c.commands, "claim")
			}
			var got []string
			for _, c := range all {
				if answer := c.answer(); !strings.Contains(answer, "held by node") {
					got, winners = append(got, answer), append(winners, c)
				}
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				t.Fatalf("with an amount of %d they got %q, want %q", amount, got, want)
			}
			for _, c := range winners {
				c.exit()
			}
			wantFiles(t, "claims", 0)
		}
	}
}

func TestKilledWorkerIsFreedWhenItsTasksEnd(t *testing.T) {
	bareHost(t)
	worker := startClaimant(t, "a", 4, os.Getuid()).expect("claim", "0 1 2 3").expect("start", "<nil>")
	everything := discover(t, fourGPUs("amount=4"))
	who := fmt.Sprintf(`node "a" (user %q`, currentHolder("").User)
	_, err := everything.Claim(ClaimOptions{Holder: "b"})
	expect.Error(t, err, fmt.Sprintf("gpu 0,1,2,3 held by %s, pid %d)", who, worker.cmd.Process.Pid))

	worker.kill()
	_, err = everything.Claim(ClaimOptions{Holder: "b"})
	expect.Error(t, err, "3 of 4 unclaimed", "gpu 0 held by tasks still running on "+who, "has ended")

	expect.OK(t, worker.lifeline.Close())
	var claims *Claims
	poll(lockWait, func() bool {
		claims, err = everything.Claim(ClaimOptions{Holder: "b"})
		return err == nil
	})
	expect.OK(t, err)
	expect.OK(t, claims.Release())
	wantFiles(t, "claims", 0)
}

func TestRestartedWorkerGetsItsDevicesBack(t *testing.T) {
	bareHost(t)
	uid := os.Getuid()
	a := startClaimant(t, "a", 1, uid).expect("claim", "0")
	b := startClaimant(t, "b", 2, uid).expect("claim", "1 2")
	a.kill()
	b.kill()
	startClaimant(t, "new", 1, uid).expect("claim", "3")
	startClaimant(t, "b", 2, uid).expect("claim", "1 2")
	startClaimant(t, "newer", 1, uid).expect("claim", "0")
}

func TestSeveralUsers(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can act as other users")
	}
	dir := bareHost(t)
	expect.OK(t, os.Chmod("..", 0o755))
	expect.OK(t, os.Chmod(dir, 0o777))
	startClaimant(t, "first", 1, 60001).expect("claim", "0").exit()
	startClaimant(t, "killed", 2, 60002).expect("claim", "0 1").kill()

	heir := startClaimant(t, "heir", 4, 60003).expect("claim", "0 1 2 3")
	_, err := discover(t, fourGPUs()).Claim(ClaimOptions{})
	expect.Error(t, err, `gpu 0,1,2,3 held by node "heir"`)
	heir.exit()
	wantFiles(t, "claims", 2) // the killed user's, which the heir may not remove
	startClaimant(t, "killed", 4, 60002).expect("claim", "0 1 2 3").exit()
	wantFiles(t, "claims", 0)
}
