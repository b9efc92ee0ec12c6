package job

import (
	"errors"
	"fmt"
	"strings"
)

// maxMounts bounds a stage's mounts, each of which costs every start a little time.
const maxMounts = 256

// Image is the container image in which a stage's tasks run. The zero value is none.
type Image struct {
	Ref    string // as package image reads it; a client pins it to a digest before it submits
	Mounts []Mount
	// Workdir, if set, is the tasks' directory within the container, in place of the job's. It may be
	// relative to the image's own.
	Workdir string
}

// Mount shows a file or a folder of the host in a container.
type Mount struct {
	Source   string // may be relative to Spec.Dir
	Target   string // empty for the same path as the source
	ReadOnly bool
}

// ParseMount reads SOURCE[:TARGET][:ro], in which rw may stand for ro.
func ParseMount(text string) (Mount, error) {
	parts := strings.Split(strings.TrimSpace(text), ":")
	m := Mount{Source: parts[0]}
	if last := strings.ToLower(parts[len(parts)-1]); len(parts) > 1 && (last == "ro" || last == "rw") {
		m.ReadOnly, parts = last == "ro", parts[:len(parts)-1]
	}
	if len(parts) > 1 {
		m.Target = parts[1]
	}
	switch {
	case m.Source == "" || len(parts) > 2:
		return Mount{}, fmt.Errorf("%q is not a mount: write SOURCE, SOURCE:TARGET or SOURCE:TARGET:ro", text)
	case len(parts) > 1 && (!strings.HasPrefix(m.Target, "/") || strings.Trim(m.Target, "/.") == ""):
		return Mount{}, fmt.Errorf("the target of the mount %q must be an absolute path below /", text)
	}
	return m, refuseNUL("a mount", text)
}

// String returns the text that ParseMount reads.
func (m Mount) String() string {
	text := strings.TrimSuffix(m.Source+":"+m.Target, ":")
	if m.ReadOnly {
		return text + ":ro"
	}
	return text
}

func (i *Image) validate() (key string, err error) {
	switch {
	case i.Ref == "" && (len(i.Mounts) > 0 || i.Workdir != ""):
		return "mounts", errors.New("mounts need an image: without one, a task sees all of its node's files")
	case len(i.Mounts) > maxMounts:
		return "mounts", fmt.Errorf("%d mounts are more than the limit of %d", len(i.Mounts), maxMounts)
	}
	return "image", refuseNUL("image", i.Ref, i.Workdir)
}
