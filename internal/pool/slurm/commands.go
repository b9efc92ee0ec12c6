package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/allot/allot/internal/base/unixuser"
)

// submitter runs Slurm's commands as the user who owns the pool's jobs.
type submitter struct {
	unixuser.User
	credential *syscall.Credential // nil for the server's own user
}

func newSubmitter(name string) (submitter, error) {
	self, err := unixuser.Self()
	if err != nil || name == "" || name == self.Name {
		return submitter{User: self}, err
	}
	if self.UID != 0 {
		return submitter{}, fmt.Errorf("only a server that runs as root can submit jobs as %s, and this one runs as %s", name, self.Name)
	}
	user, err := unixuser.Lookup(name)
	credential := &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}
	for _, gid := range user.GroupIDs {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	return submitter{user, credential}, err
}

// slurmSettings are the variables that tell Slurm's commands where their cluster is.
var slurmSettings = []string{"SLURM_CONF", "SLURM_CONF_SERVER"}

// isWithheld reports whether one of the server's environment variables is kept from Slurm's commands.
// Some would change what a command does, as SQUEUE_PARTITION would hide jobs, and others hold secrets.
func isWithheld(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	family, _, _ := strings.Cut(name, "_")
	if family == "SLURM" {
		return !slices.Contains(slurmSettings, name) && name != "SLURM_JWT"
	}
	return slices.Contains([]string{"SBATCH", "SQUEUE", "SCANCEL", "ALLOT", "PGPASSWORD", "AWS"}, family)
}

// run returns what a command printed, or an error with the command's own words if it fails. The command
// gets input on stdin, and files from descriptor 3 on. The end of ctx kills it.
func (s submitter) run(ctx context.Context, program string, args []string, input string, files ...*os.File) (string, error) {
	path, err := findProgram(program)
	if err != nil {
		return "", fmt.Errorf("running %s: %w", program, err)
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env = "/", slices.DeleteFunc(os.Environ(), isWithheld)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = strings.NewReader(input), &stdout, &stderr, files
	// Sites wrap these commands in scripts, so a timeout ends the whole group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.credential, Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second

	err = cmd.Run()
	switch words := oneLine(stderr.String()); {
	case err == nil:
		return stdout.String(), nil
	case ctx.Err() != nil:
		return "", errors.New(strings.TrimSuffix(program+" did not answer in time: "+words, ": "))
	case words != "":
		return "", errors.New(words) // Slurm's messages already name the command
	}
	return "", fmt.Errorf("running %s: %w", program, err)
}

// findProgram looks for one of Slurm's programs in PATH. It passes over the links of `allot slurm install`,
// through which a pool would borrow its workers from allot itself.
func findProgram(name string) (string, error) {
	self, _ := os.Executable() // without it, the links are still known by their target's name
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil || !filepath.IsAbs(dir) {
			continue
		}
		if target, err := filepath.EvalSymlinks(path); err == nil && target != self && !strings.HasPrefix(filepath.Base(target), "allot") {
			return path, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

// oneLine shortens a command's complaints to fit in a table.
func oneLine(text string) string {
	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(text, "?")) {
		line = strings.TrimSpace(line)
		if line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return fmt.Sprintf("%.500s", strings.Join(lines, "; "))
}
