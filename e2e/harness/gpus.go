package harness

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/worker/device/smitest"
)

// GPUHost is a sandbox whose GPUs are those of a stand-in nvidia-smi.
type GPUHost struct {
	*Sandbox
	SMI *smitest.Host
}

// NewGPUHost returns a host that has the given cards.
func NewGPUHost(tb testing.TB, cards ...smitest.Card) *GPUHost {
	h := &GPUHost{Sandbox: New(tb), SMI: smitest.Install(tb, cards...)}
	h.Env = slices.DeleteFunc(h.Env, func(entry string) bool { return strings.HasPrefix(entry, "CUDA_VISIBLE_DEVICES=") })
	h.Env = append(h.Env, "PATH="+strings.Join([]string{h.SMI.Dir, filepath.Dir(Binary), os.Getenv("PATH")}, ":"))
	return h
}
