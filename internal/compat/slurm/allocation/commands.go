package allocation

import (
	"os"
	"path/filepath"
)

// Commands are the names under which allot acts as one of Slurm's programs.
var Commands = []string{"sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"}

// Link makes a link to binary in dir for each of the Commands.
func Link(dir, binary string) error {
	for _, name := range Commands {
		if err := os.Symlink(binary, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
