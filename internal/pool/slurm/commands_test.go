package slurm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

func TestAllotsOwnLinksAreNeverCalled(t *testing.T) {
	ours, older, slurms := t.TempDir(), t.TempDir(), t.TempDir()
	expect.OK(t, os.Symlink(expect.Value(os.Executable()), filepath.Join(ours, "sbatch")))
	expect.OK(t, os.WriteFile(filepath.Join(older, "allot-1.0"), nil, 0o700))
	expect.OK(t, os.Symlink("allot-1.0", filepath.Join(older, "sbatch")))
	t.Setenv("PATH", ours+":"+older+":"+slurms)
	expect.Error(t, expect.ErrorOf(findProgram("sbatch")), "not found")

	expect.OK(t, os.WriteFile(filepath.Join(slurms, "sbatch"), nil, 0o700))
	expect.Equal(t, "the program", expect.Value(findProgram("sbatch")), filepath.Join(slurms, "sbatch"))
}
