//go:build !linux

package supervise

import "os"

func openPseudoTerminal() (master, slave *os.File, err error) { return nil, nil, errNeedsLinux }
