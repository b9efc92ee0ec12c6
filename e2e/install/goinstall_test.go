//go:build integration

package install

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// TestGoInstallGivesAWorkingProgram installs the commit that is checked out, as a user would from its remote.
func TestGoInstallGivesAWorkingProgram(t *testing.T) {
	const module = "github.com/allot/allot"
	s := harness.New(t)
	run := func(env []string, args ...string) string {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), env...)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%q: %v\n%s", args, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	repository := harness.InProject(".")
	commit := run(nil, "git", "-C", repository, "rev-parse", "HEAD")
	run([]string{
		"GOBIN=" + s.Path("bin"), "GOPRIVATE=" + module, "CGO_ENABLED=0", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "go", "install", module+"/cmd/allot@"+commit)

	installed := s.Command("run", "--local", "--declare", "gpu=1", "--gpu", "0.5", "printenv", "ALLOT_GPU_SHARE", "ALLOT_BIN")
	installed.Path = s.Path("bin/allot")
	if got, want := s.Launch(installed).Exits(0).Stdout(), "0.5\n"+installed.Path+"\n"; got != want {
		t.Errorf("stdout = %q, want %q", got, want)
	}
}
