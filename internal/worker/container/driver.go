package container

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/protocol/wire"
)

// LibraryDir is where a container has the driver's libraries. NVIDIA's images look there already.
const LibraryDir = "/usr/local/nvidia/lib64"

var (
	// specDirs hold the files of the Container Device Interface. The first is renewed with the driver.
	specDirs = []string{"/var/run/cdi", "/etc/cdi"}

	// The host's files that a task needs, for a host without such a file. AMD's GPUs need none.
	driverLibraries = []string{
		"libcuda", "libcudadebugger", "libnvidia-ml", "libnvidia-cfg", "libnvidia-nscq", "libnvidia-allocator",
		"libnvidia-ptxjitcompiler", "libnvidia-nvvm", "libnvidia-nvvm70", "libnvidia-gpucomp", "libnvidia-opencl",
		"libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow", "libnvoptix", "libnvidia-rtcore", "libdxcore",
	}
	driverPrograms = []string{"nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control"}
	driverFolders  = []string{"/run/nvidia-persistenced", "/run/nvidia-fabricmanager", "/usr/lib/wsl"}

	// systemLibraryDirs are where a system's loader looks without being told.
	systemLibraryDirs = []string{"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"}
	hostLibraryDirs   = append([]string{"/usr/lib/wsl/lib", LibraryDir, "/run/opengl-driver/lib"}, systemLibraryDirs...)
	hostProgramDirs   = []string{"/usr/bin", "/usr/local/bin", "/usr/local/nvidia/bin", "/usr/lib/wsl/lib"}
)

// AddDriver adds the host's NVIDIA driver to a container, if there is one. root is "/" except in tests.
func AddDriver(c *wire.Container, root string) {
	files := listedBySpec(root)
	if files == nil {
		files = usualFiles(root)
	}
	c.Libraries = map[string]string{}
	listings := map[string][]os.DirEntry{}
	for _, file := range files {
		dir, name := filepath.Split(file.Source)
		stem, _, isLibrary := strings.Cut(name, ".so")
		if !isLibrary || !strings.HasPrefix(stem, "lib") || strings.Contains(dir, "/xorg/") {
			c.Binds = append(c.Binds, file)
			continue
		}
		// Programs ask for a library by the names that the host has linked to it, such as libcuda.so.1.
		library, err := os.Stat(file.Source)
		if err != nil || c.Libraries[name] != "" {
			continue
		}
		if listings[dir] == nil {
			listings[dir], _ = os.ReadDir(dir) // the library then has only its own name
		}
		c.Libraries[name] = name
		for _, entry := range listings[dir] {
			if !strings.HasPrefix(entry.Name(), stem+".so") {
				continue
			}
			if other, err := os.Stat(dir + entry.Name()); err == nil && os.SameFile(library, other) {
				c.Libraries[entry.Name()] = name
			}
		}
		c.Binds = append(c.Binds, driverFile(file.Source, filepath.Join(LibraryDir, name)))
	}
}

func driverFile(source, target string) *wire.Bind {
	return &wire.Bind{Source: source, Target: target, ReadOnly: true, Optional: true}
}

// spec is what allot reads of a CDI file, which is YAML or JSON. The devices in it are in /dev anyway.
// Its hooks are not run: they make the links to the libraries, which Build does itself.
type spec struct {
	Kind  string `yaml:"kind"`
	Edits struct {
		Mounts []struct {
			Source string `yaml:"hostPath"`
			Target string `yaml:"containerPath"`
		} `yaml:"mounts"`
	} `yaml:"containerEdits"`
}

// listedBySpec returns the files in NVIDIA's CDI file. It returns nil if there is none that names the
// present CUDA library, as after an upgrade of the driver.
func listedBySpec(root string) []*wire.Bind {
	for _, dir := range specDirs {
		paths, _ := filepath.Glob(filepath.Join(root, dir, "*.*")) // the pattern is sound
		for _, path := range paths {
			var parsed spec
			if text, err := os.ReadFile(path); err != nil || yaml.Unmarshal(text, &parsed) != nil || parsed.Kind != "nvidia.com/gpu" {
				continue
			}
			var files []*wire.Bind
			for _, mount := range parsed.Edits.Mounts {
				if source := filepath.Join(root, mount.Source); exists(source) {
					files = append(files, driverFile(source, mount.Target))
				}
			}
			if slices.ContainsFunc(files, func(file *wire.Bind) bool { return strings.Contains(file.Source, "/libcuda.so") }) {
				return files
			}
		}
	}
	return nil
}

// usualFiles returns the driver's files that are in the usual places.
func usualFiles(root string) (files []*wire.Bind) {
	if dir := firstWith(root, hostLibraryDirs, "libcuda.so.1"); dir != "" {
		entries, _ := os.ReadDir(dir) // without them the task says that it has no driver
		for _, entry := range entries {
			if stem, _, _ := strings.Cut(entry.Name(), ".so"); slices.Contains(driverLibraries, stem) {
				files = append(files, driverFile(filepath.Join(dir, entry.Name()), ""))
			}
		}
	}
	for _, name := range driverPrograms {
		if dir := firstWith(root, hostProgramDirs, name); dir != "" {
			files = append(files, driverFile(filepath.Join(dir, name), "/usr/bin/"+name))
		}
	}
	for _, dir := range driverFolders {
		files = append(files, driverFile(filepath.Join(root, dir), dir))
	}
	return files
}

// firstWith returns the first of the folders below root that has an entry of this name, or "".
func firstWith(root string, dirs []string, name string) string {
	for _, dir := range dirs {
		if exists(filepath.Join(root, dir, name)) {
			return filepath.Join(root, dir)
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
