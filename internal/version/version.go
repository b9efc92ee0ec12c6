// Package version says which release of allot is running.
package version

import "runtime/debug"

// String returns the module's version as the Go toolchain recorded it: a tag, a
// pseudo-version that names the commit, or "(devel)".
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
