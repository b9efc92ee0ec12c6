package workdir

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

func pack(t *testing.T, dir string) (Digest, []byte) {
	t.Helper()
	tree := expect.Value(Scan(t.Context(), dir))
	archive := expect.Value(tree.Pack(t.Context()))
	defer archive.Close()
	expect.Equal(t, "the size that was foreseen", tree.Size(), archive.Size)
	return archive.Digest, expect.Value(io.ReadAll(io.NewSectionReader(archive, 0, archive.Size)))
}

// describe returns the mode and content of everything under dir.
func describe(dir string) map[string]string {
	found := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		content, _ := os.Readlink(path)
		if entry.Type().IsRegular() {
			content = string(expect.Value(os.ReadFile(path)))
		}
		if path != dir {
			found[path[len(dir):]] = fmt.Sprint(expect.Value(entry.Info()).Mode(), " ", content)
		}
		return nil
	})
	return found
}

func TestACopyIsTheSame(t *testing.T) {
	long := strings.Repeat("n", 100)
	script := `files run.sh private locked/f 'new
line' é ` + fmt.Sprintf("%[1]s %[1]s1/%[1]s; mkdir d%[2]s; ln -s %[1]s1/%[1]s long", long, long[1:]) + `
		: > nothing; mkdir empty; ln run.sh hard; ln -s /etc absolute; ln -s ../nowhere dangling
		chmod 755 run.sh; chmod 400 private; chmod 555 locked`
	if runtime.GOOS == "linux" {
		script += `; files "$(printf 'latin\351')"`
	}
	dir := build(t, script)
	digest, archive := pack(t, dir)
	copied := filepath.Join(t.TempDir(), "copy")
	expect.OK(t, unpack(t.Context(), bytes.NewReader(archive), int64(len(archive)), copied, Self))
	expect.Equal(t, "the copy", describe(copied), describe(dir))

	expect.OK(t, os.Chtimes(filepath.Join(copied, "run.sh"), time.Time{}, time.Unix(1, 0)))
	again, _ := pack(t, copied)
	expect.Equal(t, "the digest elsewhere, at another time", again, digest)
	expect.OK(t, os.Chmod(filepath.Join(copied, "run.sh"), 0o644))
	if changed, _ := pack(t, copied); changed == digest {
		t.Error("a new mode left the digest as it was")
	}
	expect.OK(t, RemoveCopy(copied))
	expect.Equal(t, "the copy exists", exists(copied), false)
}

func TestPackTakesFilesAsTheyAreThen(t *testing.T) {
	dir := build(t, `files goes grows`)
	tree := expect.Value(Scan(t.Context(), dir))
	expect.OK(t, os.Remove(filepath.Join(dir, "goes")))
	expect.OK(t, os.WriteFile(filepath.Join(dir, "grows"), make([]byte, 1000), 0))
	archive := expect.Value(tree.Pack(t.Context()))
	defer archive.Close()
	want, _ := pack(t, dir)
	expect.Equal(t, "digest", archive.Digest, want)
}

func archiveOf(headers ...tar.Header) []byte {
	var data bytes.Buffer
	out := tar.NewWriter(&data)
	for _, header := range headers {
		expect.Value(0, out.WriteHeader(&header))
		expect.Value(out.Write(make([]byte, header.Size)))
	}
	return data.Bytes()
}

// unpackBeside unpacks an archive beside a file and a folder that must stay as they are.
func unpackBeside(t *testing.T, archive func(outside string) []byte) error {
	outside := t.TempDir()
	expect.OK(t, os.WriteFile(filepath.Join(outside, "file"), []byte("mine"), 0o600))
	expect.OK(t, os.Mkdir(filepath.Join(outside, "folder"), 0o700))
	before, dir, data := describe(outside), filepath.Join(outside, "copy"), archive(outside)
	err := unpack(t.Context(), bytes.NewReader(data), int64(len(data)), dir, Self)
	expect.OK(t, RemoveCopy(dir))
	expect.Equal(t, "what is outside", describe(outside), before)
	return err
}

func escapes(outside string) map[string][]byte {
	file := func(name string) tar.Header { return tar.Header{Name: name, Size: 1, Mode: 0o777} }
	folder := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o777} }
	link := func(name, to string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: to}
	}
	return map[string][]byte{
		"a parent":              archiveOf(file("../new")),
		"a parent further in":   archiveOf(folder("a"), file("a/../../new")),
		"the parent itself":     archiveOf(folder("..")),
		"an absolute path":      archiveOf(file(outside + "/new")),
		"through a link":        archiveOf(link("up", ".."), file("up/new")),
		"an absolute link":      archiveOf(link("up", outside), file("up/new")),
		"a chain of links":      archiveOf(link("here", "."), link("here/up", ".."), folder("here/up/new")),
		"a file over a link":    archiveOf(link("f", "../file"), file("f")),
		"a folder over a link":  archiveOf(link("d", "../folder"), folder("d")),
		"a link over a folder":  archiveOf(folder("d"), link("d", "../folder")),
		"a link through a link": archiveOf(link("up", ".."), link("up/new", "x")),
		"a hard link":           archiveOf(tar.Header{Typeflag: tar.TypeLink, Name: "f", Linkname: "../file"}),
		"a device":              archiveOf(tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}),
	}
}

func TestUnpackStaysInItsFolder(t *testing.T) {
	for name := range escapes("/") {
		if unpackBeside(t, func(outside string) []byte { return escapes(outside)[name] }) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestUnpackDropsSpecialBits(t *testing.T) {
	archive, dir := archiveOf(tar.Header{Name: "f", Mode: 0o7755}), filepath.Join(t.TempDir(), "copy")
	expect.OK(t, unpack(t.Context(), bytes.NewReader(archive), int64(len(archive)), dir, Self))
	expect.Equal(t, "the copy", describe(dir), map[string]string{"/f": "-rwxr-xr-x "})
}

// FuzzUnpack takes an archive both as bytes and as lines of KIND NAME LINK, since
// few changes to a header get past its checksum.
func FuzzUnpack(f *testing.F) {
	f.Add(archiveOf(tar.Header{Name: "a", Size: 3}, tar.Header{Name: "../b"}))
	f.Add([]byte("5 a\n2 a/up ../..\n0 a/up/file\n"))
	f.Add([]byte("2 d ../folder\n5 d/.\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var listed bytes.Buffer
		for line := range strings.Lines(string(data)) {
			if fields := append(strings.Fields(line), ""); len(fields) > 2 {
				_ = tar.NewWriter(&listed).WriteHeader(&tar.Header{Typeflag: fields[0][0], Name: fields[1], Linkname: fields[2], Mode: 0o555})
			}
		}
		_ = unpackBeside(t, func(string) []byte { return data })
		_ = unpackBeside(t, func(string) []byte { return listed.Bytes() })
	})
}

func FuzzParseDigest(f *testing.F) {
	f.Add(strings.Repeat("0f", 32))
	f.Add("0" + strings.Repeat("/.", 31) + "0")
	f.Fuzz(func(t *testing.T, text string) {
		sum, _ := hex.DecodeString(text)
		sound := len(sum) == sha256.Size && hex.EncodeToString(sum) == text
		if _, err := ParseDigest(text); sound != (err == nil) {
			t.Errorf("%q gives %v", text, err)
		}
	})
}
