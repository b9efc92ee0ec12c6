package harness

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// NobodyID is the uid and gid of the user nobody.
const NobodyID = 65534

// AsUnixUser runs allot as a user who has no account.
func (s *Sandbox) AsUnixUser(uid uint32, args ...string) *Process {
	cmd := s.Command(args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return s.Launch(cmd)
}

// SharedHost is a server that listens on loopback, in a sandbox that other users can enter.
type SharedHost struct {
	*Sandbox
	address string
}

// NewSharedHost starts the server. It skips the test unless that runs as root.
func NewSharedHost(t *testing.T) *SharedHost {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run processes as other users")
	}
	h := &SharedHost{Sandbox: New(t)}
	for _, dir := range []string{filepath.Dir(h.Dir), h.Dir} {
		h.Check(os.Chmod(dir, 0o755))
	}
	h.Mkdir("public", 0o777)
	h.Mkdir("private", 0o700)
	h.address = h.PrivateAddress()
	h.StartServer("--listen", h.address)
	return h
}

// Mkdir makes a folder with exactly this mode, whatever the umask.
func (h *SharedHost) Mkdir(name string, mode os.FileMode) {
	h.Check(os.Mkdir(h.Path(name), mode))
	h.Check(os.Chmod(h.Path(name), mode))
}

// With returns the sandbox of someone who has a new token.
func (h *SharedHost) With(tokenFlags ...string) *Sandbox {
	token := strings.TrimSpace(h.Allot(append([]string{"token", "create"}, tokenFlags...)...))
	return h.WithEnv("ALLOT_SERVER=https://"+h.address, "ALLOT_TOKEN="+token)
}

// As returns the sandbox of a user who has a new token.
func (h *SharedHost) As(user string) *Sandbox { return h.With("--user", user) }
