// Package version says which release of allot is running.
package version

import (
	"runtime/debug"
	"sync"
)

// Header is the HTTP header in which a server gives its version when it refuses a caller that it has
// authenticated, such as a worker.
const Header = "Allot-Version"

// stamp is set by packaging/release.
var stamp string

// String returns a release's version, or else the module's as the Go toolchain recorded
// it: a tag, a pseudo-version that names the commit, or "(devel)".
func String() string {
	if stamp != "" {
		return stamp
	}
	return ofModule()
}

// ofModule is read once, since that parses the list of all dependencies.
var ofModule = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
})
