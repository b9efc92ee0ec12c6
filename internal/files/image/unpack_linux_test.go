package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/image/imagetest"
)

var file, folder, symlink, tarOf = imagetest.File, imagetest.Folder, imagetest.Symlink, imagetest.Tar

// list describes all but the folders below dir, one a line.
func list(dir string) (lines []string) {
	expect.Value(0, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		switch {
		case err != nil, entry.IsDir():
		case entry.Type() == fs.ModeSymlink:
			lines = append(lines, name+" -> "+expect.Value(os.Readlink(path)))
		default:
			lines = append(lines, fmt.Sprintf("%s %v %s", name, expect.Value(entry.Info()).Mode(), expect.Value(os.ReadFile(path))))
		}
		return err
	}))
	return lines
}

// unpackBeside unpacks layers into a folder that has a neighbour, and checks that the neighbour is
// untouched. It returns that folder.
func unpackBeside(t *testing.T, dir string, layers ...[]byte) (root string, err error) {
	root = filepath.Join(dir, "root")
	expect.OK(t, os.WriteFile(filepath.Join(dir, "neighbour"), []byte("kept"), 0o400))
	files := expect.Value(newTree(root, nil, 1<<20))
	for _, content := range layers {
		if err == nil {
			err = files.apply(t.Context(), bytes.NewReader(content), digestOf(content))
		}
	}
	expect.Equal(t, "entries beside the image", len(expect.Value(os.ReadDir(dir))), 2)
	expect.Equal(t, "the neighbour", list(dir)[0], "neighbour -r-------- kept")
	return root, err
}

func TestLayersReplaceAndHideThoseBelow(t *testing.T) {
	root, err := unpackBeside(t, t.TempDir(),
		tarOf(file("gone", "1"), file("tree/deep/a", "1"), file("opaque/old", "1"), file("opaque/sub/old", "1"), file("was-file", "1"),
			file("was-folder/a", "1"), folder("usr/lib"), symlink("lib", "usr/lib"), symlink("var/run", "/run"), file("linked", "1"),
			imagetest.Entry{Kind: tar.TypeLink, Name: "twin", Content: "linked"}),
		tarOf(file(".wh.gone", ""), file("tree/.wh.deep", ""), file("opaque/sub/early", "2"), file("opaque/.wh..wh..opq", ""),
			file("opaque/late", "2"), folder("was-file"), file("was-file/a", "2"), file("was-folder", "2"), file("lib/libc", "2"),
			file("var/run/pid", "2"), file("./linked", "2"), file("own", "2"), file(".wh.own", "")))
	expect.OK(t, err)
	expect.Equal(t, "files", list(root), []string{
		"lib -> usr/lib", "linked -rwxr-xr-x 2", "opaque/late -rwxr-xr-x 2", "opaque/sub/early -rwxr-xr-x 2", "own -rwxr-xr-x 2",
		"run/pid -rwxr-xr-x 2", "twin -rwxr-xr-x 1", "usr/lib/libc -rwxr-xr-x 2", "var/run -> /run", "was-file/a -rwxr-xr-x 2",
		"was-folder -rwxr-xr-x 2",
	})
	expect.Equal(t, "a file's time", expect.Value(os.Stat(root+"/own")).ModTime().UTC(), imagetest.Time)
}

func TestALayerBringsNoDeviceOrSetIDFile(t *testing.T) {
	root, err := unpackBeside(t, t.TempDir(), tarOf(
		imagetest.Entry{Kind: tar.TypeReg, Name: "sudo", Mode: 0o6111, Content: "x"},
		imagetest.Entry{Kind: tar.TypeChar, Name: "null", Mode: 0o666}, imagetest.Entry{Kind: tar.TypeBlock, Name: "disk", Mode: 0o666},
		imagetest.Entry{Kind: tar.TypeFifo, Name: "pipe", Mode: 0o666}, imagetest.Entry{Kind: tar.TypeLink, Name: "twin", Content: "null"}))
	expect.OK(t, err)
	expect.Equal(t, "files", list(root), []string{"sudo -rwx--x--x x"})
}

// escapes returns layers that try to reach the neighbour in dir.
func escapes(dir string) [][]byte {
	return [][]byte{
		tarOf(file("../neighbour", "x"), file(dir+"/neighbour", "x"), file("a/../../new", "x")),
		tarOf(symlink("up", ".."), file("up/neighbour", "x"), file("up/.wh.neighbour", ""), file("up/.wh..wh..opq", "")),
		tarOf(symlink("out", dir), file("out/neighbour", "x"), file("out/.wh.neighbour", "")),
		tarOf(symlink("it", dir+"/neighbour"), file("it", "x")),
		tarOf(symlink("it", dir+"/neighbour"), folder("it")),
		tarOf(folder("a"), file("a/first", ""), symlink("a", dir), file("a/neighbour", "x")),
		tarOf(symlink("a", "b/../../.."), file("a/neighbour", "x")),
		tarOf(imagetest.Entry{Kind: tar.TypeLink, Name: "it", Content: "../neighbour"}),
		tarOf(file(".wh...", "")),
		tarOf(symlink("loop", "loop"), file("loop/a", "x")),
	}
}

func TestNoLayerReachesOutside(t *testing.T) {
	for i := range escapes("") {
		dir := t.TempDir()
		root, _ := unpackBeside(t, dir, escapes(dir)[i]) // to refuse a layer is as good as to confine it
		if strings.Contains(strings.Join(list(root), "\n"), "kept") {
			t.Errorf("layer %d has brought the neighbour in", i)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	for _, content := range escapes("../..") {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) { _, _ = unpackBeside(t, t.TempDir(), content, content) })
}

func TestALargeOrAlteredLayerIsRefused(t *testing.T) {
	expect.Error(t, expect.ErrorOf(unpackBeside(t, t.TempDir(), tarOf(file("big", strings.Repeat("x", 1<<20))))), "limit of 1.0 MiB")
	expect.Error(t, expect.ErrorOf(unpackBeside(t, t.TempDir(), tarOf(file(strings.Repeat("d/", 300)+"a", "")))), "limit of 1.0 MiB")
	var credit bytes.Buffer
	expect.OK(t, tar.NewWriter(&credit).WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "credit", Size: -1 << 40}))
	expect.Error(t, expect.ErrorOf(unpackBeside(t, t.TempDir(), credit.Bytes(), tarOf(file("big", strings.Repeat("x", 1<<20))))), "limit of 1.0 MiB")
	files := expect.Value(newTree(filepath.Join(t.TempDir(), "root"), nil, 1<<20))
	expect.Error(t, files.apply(t.Context(), bytes.NewReader(tarOf(file("a", "2"))), digestOf(tarOf(file("a", "1")))), "does not match")
}
