package share

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	mpsControl      = "nvidia-cuda-mps-control"
	defaultMPSPipes = "/tmp/nvidia-mps"
	probeTime       = 5 * time.Second
)

// MPS is what is known of the control daemon of NVIDIA's Multi-Process Service. A
// client that cannot reach it runs without limits, and says nothing.
type MPS struct {
	Answers bool
	Pipes   string // its folder
}

// ProbeMPS puts a harmless question to the daemon that this process's environment names.
func ProbeMPS(ctx context.Context) MPS {
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, mpsControl)
	cmd.Stdin = strings.NewReader("get_default_active_thread_percentage\n")
	answered := make(chan bool, 1)
	go func() { answered <- cmd.Run() == nil }()
	select {
	case answers := <-answered:
		return MPS{answers, cmp.Or(os.Getenv(mpsPipes), defaultMPSPipes)}
	case <-ctx.Done(): // a process stuck in the driver does not die
		return MPS{}
	}
}
