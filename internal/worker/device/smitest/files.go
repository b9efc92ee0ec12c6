package smitest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
)

// The kernel keeps these majors for local use, so no driver answers at them: a file that may be opened
// fails with ENXIO, and one that is fenced off with EPERM.
const cardMajor, capMajor, graphicsMajor = 120, 121, 122

// makeDevice makes a device file that anybody may open. It skips the test if it cannot.
func makeDevice(tb testing.TB, path string, major, minor int) {
	tb.Helper()
	expect.OK(tb, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)))
	if err := unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(uint32(major), uint32(minor)))); err != nil {
		tb.Skipf("needs to make device files, as root may: %v", err)
	}
	expect.OK(tb, os.Chmod(path, 0o666))
	if !mayOpen(path) {
		tb.Skipf("may not open the device file %s that it has made", path)
	}
}

func mayOpen(path string) bool { return unix.Access(path, unix.R_OK|unix.W_OK) == nil }

func writeFile(tb testing.TB, path, text string) {
	tb.Helper()
	expect.OK(tb, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
}

// InstallDeviceFiles makes real device files below root for the cards and their slices, and the kernel's
// files that describe them. From then on the stand-in, like the driver, lists only what its caller may
// open, and counts that from 0.
//
// Minors differ from indices: card i of n has /dev/nvidiaM and /dev/dri/renderD(128+M), where M is
// (i+1) mod n. Its slice j has the two capabilities from 100*(M+1) + 2*j on.
func (h *Host) InstallDeviceFiles(root string) {
	tb := h.tb
	tb.Helper()
	device := func(name string, major, minor int) string {
		path := filepath.Join(root, "dev", name)
		makeDevice(tb, path, major, minor)
		return path
	}
	device("nvidiactl", cardMajor, 255)
	var minors strings.Builder
	capability := func(name string, minor int) string {
		fmt.Fprintln(&minors, name, minor)
		return device(fmt.Sprint("nvidia-caps/nvidia-cap", minor), capMajor, minor)
	}
	capability("config", 1)
	capability("monitor", 2)
	h.Change(func(s *State) {
		for i := range s.Cards {
			c, minor := &s.Cards[i], (i+1)%len(s.Cards)
			c.File = device(fmt.Sprint("nvidia", minor), cardMajor, minor)
			render := fmt.Sprint("renderD", 128+minor)
			device("dri/"+render, graphicsMajor, 128+minor)
			writeFile(tb, filepath.Join(root, "sys/bus/pci/devices", BusID(i), "drm", render, "dev"), "")
			writeFile(tb, filepath.Join(root, "sys/bus/pci/devices", BusID(i), "vendor"), "0x10de\n")
			writeFile(tb, filepath.Join(root, "sys/bus/pci/devices", BusID(i), "class"), "0x030200\n")
			writeFile(tb, filepath.Join(root, "proc/driver/nvidia/gpus", BusID(i), "information"),
				fmt.Sprintf("Model: \t\t %s\nGPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %d\n", c.Model, c.UUID, BusID(i), minor))
			for j := range c.Slices {
				instance, first := fmt.Sprintf("gpu%d/gi%d", minor, firstInstance+j), 100*(minor+1)+2*j
				c.Slices[j].Files = []string{capability(instance+"/access", first), capability(instance+"/ci0/access", first+1)}
			}
		}
	})
	writeFile(tb, filepath.Join(root, "proc/driver/nvidia-caps/mig-minors"), minors.String())
	writeFile(tb, filepath.Join(root, "proc/devices"), fmt.Sprintf("Character devices:\n  1 mem\n%d nvidia-caps\n\nBlock devices:\n  7 loop\n", capMajor))
}

// InstallRenderNodes makes real device files of those that [InstallKFD] has written for n GPUs.
func InstallRenderNodes(tb testing.TB, root string, n int) {
	tb.Helper()
	makeDevice(tb, filepath.Join(root, "dev/kfd"), cardMajor, 0)
	for minor := 128; minor < 128+n; minor++ {
		makeDevice(tb, filepath.Join(root, fmt.Sprint("dev/dri/renderD", minor)), graphicsMajor, minor)
	}
}

// reachable returns the cards and slices whose files this process may open.
func reachable(cards []Card) []Card {
	closed := func(path string) bool { return path != "" && !mayOpen(path) }
	cards = slices.DeleteFunc(slices.Clone(cards), func(c Card) bool { return closed(c.File) })
	for i, c := range cards {
		cards[i].Slices = slices.DeleteFunc(slices.Clone(c.Slices), func(s Slice) bool { return slices.ContainsFunc(s.Files, closed) })
	}
	return cards
}
