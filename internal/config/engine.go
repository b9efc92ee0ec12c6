package config

import (
	"fmt"
	"path/filepath"
)

// Engine is the settings of a pool's engine: one field is set. They are stored as
// JSON, so that a pool that has left the file can still return its workers.
type Engine struct {
	Kubernetes *Kubernetes `json:"kubernetes,omitempty"`
	Mesos      *Mesos      `json:"mesos,omitempty"`
	Slurm      *Slurm      `json:"slurm,omitempty"`
}

var engineNames = []string{"kubernetes", "mesos", "slurm"}

// readEngine reads the block that has an engine's name as its key. It is blank if
// the pool has none.
func readEngine(block value) (engine Engine) {
	switch block.key {
	case "kubernetes":
		engine.Kubernetes = new(readKubernetes(block))
	case "mesos":
		engine.Mesos = new(readMesos(block))
	case "slurm":
		engine.Slurm = new(readSlurm(block))
	}
	return engine
}

// Name returns the engine's, as the server file has it.
func (e Engine) Name() string {
	switch {
	case e.Kubernetes != nil:
		return "kubernetes"
	case e.Mesos != nil:
		return "mesos"
	}
	return "slurm"
}

// parseRemotePath reads a path on an engine's machines.
func parseRemotePath(text string) (string, error) {
	if !filepath.IsAbs(text) {
		return "", fmt.Errorf("%q is a path on the engine's machines, so it must begin with /", text)
	}
	return text, nil
}
