package smitest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// InstallKernelLog makes a file below root that stands for /dev/kmsg. The function adds an Xid
// of the card with an index, given the driver's text from the Xid's number on.
func InstallKernelLog(tb testing.TB, root string) (log func(card int, text string)) {
	tb.Helper()
	path := filepath.Join(root, "dev/kmsg")
	records := 0
	add := func(message string) {
		records++
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		file, opening := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		_, writing := fmt.Fprintf(file, "4,%d,%d,-;%s\n", records, 1_000_000*records, message)
		if err := errors.Join(err, opening, writing, file.Close()); err != nil {
			tb.Fatal(err)
		}
	}
	add("nvidia: loading out-of-tree module taints kernel.")
	return func(card int, text string) {
		add(fmt.Sprintf("NVRM: Xid (PCI:%s): %s", strings.TrimSuffix(BusID(card), ".0"), text))
	}
}
