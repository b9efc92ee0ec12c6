// Package imagetest builds small images for tests, and puts them where allot reads them.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"runtime"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/allot/allot/internal/base/expect"
)

// Time is when every entry was last changed.
var Time = time.Date(2020, time.March, 1, 0, 0, 0, 0, time.UTC)

// Entry is a file, a folder or anything else in a layer.
type Entry struct {
	Kind    byte // a type flag of package tar
	Name    string
	Mode    int64
	Content string // of a file, or the target of a link
}

// File returns an entry for a file that all may read and run.
func File(name, content string) Entry { return Entry{tar.TypeReg, name, 0o755, content} }

// Folder returns an entry for a folder.
func Folder(name string) Entry { return Entry{tar.TypeDir, name, 0o755, ""} }

// Symlink returns an entry for a symbolic link.
func Symlink(name, target string) Entry { return Entry{tar.TypeSymlink, name, 0o777, target} }

// Tar returns an uncompressed layer.
func Tar(entries ...Entry) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, entry := range entries {
		header := &tar.Header{Typeflag: entry.Kind, Name: entry.Name, Mode: entry.Mode, ModTime: Time}
		content := ""
		if entry.Kind == tar.TypeReg {
			content, header.Size = entry.Content, int64(len(entry.Content))
		} else {
			header.Linkname = entry.Content
		}
		expect.Value(0, writer.WriteHeader(header))
		expect.Value(io.WriteString(writer, content))
	}
	expect.Value(0, writer.Close())
	return out.Bytes()
}

// New returns an image for this machine with these uncompressed layers.
func New(config v1.Config, layers ...[]byte) v1.Image {
	image := expect.Value(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config}))
	for _, content := range layers {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
		image = expect.Value(mutate.AppendLayers(image, expect.Value(tarball.LayerFromOpener(open, tarball.WithCompressedCaching))))
	}
	return image
}

// WriteLayout makes dir an OCI layout with one image, and returns the reference to it.
func WriteLayout(t expect.T, dir string, image v1.Image) string {
	t.Helper()
	expect.OK(t, expect.Value(layout.Write(dir, empty.Index)).AppendImage(image))
	return "oci:" + dir
}
