//go:build !linux

package auth

// ConcealProcess does nothing on this system, where no server or worker runs.
func ConcealProcess() error { return nil }

// ConcealArgument does nothing on this system, where no server runs.
func ConcealArgument(string) {}
