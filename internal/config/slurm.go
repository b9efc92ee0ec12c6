package config

// Slurm is what a pool's slurm block says.
type Slurm struct{}

var slurmKeys = newKeySet()

func readSlurm(block value) Slurm {
	block.fields(slurmKeys)
	return Slurm{}
}
