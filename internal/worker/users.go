package worker

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/base/unixuser"
)

// publicBinary is where root keeps a copy of allot, if other users cannot run the original.
const publicBinary = "/var/cache/allot/allot"

// usersOf lists the users whose tasks a worker runs. It returns nil if the worker runs everyone's.
func usersOf(self unixuser.User, allowed []string) []string {
	if self.UID == 0 && len(allowed) == 0 {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(allowed, []string{self.Name}))))
}

// shareBinary makes ALLOT_BIN a program that everyone can run.
func (n *node) shareBinary() {
	n.shared = true
	if isPublic(n.binary) {
		return
	}
	if err := publish(publicBinary); err != nil {
		n.log.Warn("other users' tasks cannot run ALLOT_BIN; install allot where everyone can", "binary", n.binary, "error", err)
		return
	}
	n.binary = publicBinary
	terms := proto.CloneOf(n.supervisors.terms)
	terms.Binary = n.binary
	n.supervisors.setTerms(terms)
}

// isPublic reports whether anyone may reach and execute a path that has no links.
func isPublic(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o001 != 0 && (path == "/" || isPublic(filepath.Dir(path)))
}

// publish copies this process's program to path, whatever the umask.
func publish(path string) error {
	dir := filepath.Dir(path)
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	return atomicfile.CopyProgram(path, "/proc/self/exe")
}
