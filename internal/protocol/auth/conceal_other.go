//go:build !linux

package auth

// ConcealProcess does nothing where no server or worker runs.
func ConcealProcess() error { return nil }

// ConcealArgument does nothing where no server runs.
func ConcealArgument(string) {}
