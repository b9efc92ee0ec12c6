package container

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

const exampleSpec = `cdiVersion: 0.5.0
kind: nvidia.com/gpu
containerEdits:
  mounts:
    - {hostPath: /opt/driver/libcuda.so.VERSION, containerPath: /usr/lib64/libcuda.so.VERSION, options: [ro, bind]}
    - {hostPath: /opt/driver/gsp.bin, containerPath: /lib/firmware/gsp.bin}
`

// driverOf returns the files that a host with such a CDI file gives, as TARGET=SOURCE, and the libraries' names.
func driverOf(t *testing.T, spec string) (binds []string, libraries map[string]string) {
	root := t.TempDir()
	for path, text := range map[string]string{
		"etc/cdi/nvidia.yaml": spec, "opt/driver/libcuda.so.580.1": "", "opt/driver/gsp.bin": "",
		"usr/lib64/libcuda.so.570.1": "", "usr/lib64/libcudart.so.12": "", "usr/bin/nvidia-smi": "",
	} {
		expect.OK(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		expect.OK(t, os.WriteFile(filepath.Join(root, path), []byte(text), 0o600))
	}
	expect.OK(t, os.Symlink("libcuda.so.580.1", root+"/opt/driver/libcuda.so.1"))
	expect.OK(t, os.Symlink("libcuda.so.570.1", root+"/usr/lib64/libcuda.so.1"))
	c := new(wire.Container)
	AddDriver(c, root)
	for _, bind := range c.Binds {
		if exists(bind.Source) {
			binds = append(binds, bind.Target+"="+strings.TrimPrefix(bind.Source, root))
		}
	}
	return binds, c.Libraries
}

func TestTheDriverComesFromCDI(t *testing.T) {
	binds, libraries := driverOf(t, strings.ReplaceAll(exampleSpec, "VERSION", "580.1"))
	expect.Equal(t, "binds", binds, []string{LibraryDir + "/libcuda.so.580.1=/opt/driver/libcuda.so.580.1", "/lib/firmware/gsp.bin=/opt/driver/gsp.bin"})
	expect.Equal(t, "libraries", libraries, map[string]string{"libcuda.so.1": "libcuda.so.580.1", "libcuda.so.580.1": "libcuda.so.580.1"})
}

func TestWithoutCurrentCDITheDriverComesFromTheUsualPlaces(t *testing.T) {
	for _, spec := range []string{"", "{", strings.ReplaceAll(exampleSpec, "VERSION", "535.1")} {
		binds, libraries := driverOf(t, spec)
		expect.Equal(t, "binds", binds, []string{LibraryDir + "/libcuda.so.1=/usr/lib64/libcuda.so.1", "/usr/bin/nvidia-smi=/usr/bin/nvidia-smi"})
		expect.Equal(t, "libraries", libraries, map[string]string{"libcuda.so.1": "libcuda.so.1", "libcuda.so.570.1": "libcuda.so.1"})
	}
}
