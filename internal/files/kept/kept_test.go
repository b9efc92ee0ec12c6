package kept

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/workdir"
)

func newRoot(t *testing.T, script string) *os.Root {
	root := expect.Value(os.OpenRoot(t.TempDir()))
	t.Cleanup(func() { root.Close() })
	run(t, root, script)
	return root
}

func run(t *testing.T, root *os.Root, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = root.Name()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestScanFindsWhatHasChanged(t *testing.T) {
	for script, want := range map[string]string{
		`cat a d/b >/dev/null; mkdir empty; mkfifo pipe`: "",
		`echo 2 >a`:                        "a",
		`mv a swap; mv d/b a; mv swap d/b`: "a d/b",
		`mv d e`:                           "-d/b e/b",
		`rm a; mkdir a; touch a/x`:         "-a a/x",
		`ln -s $PWD/a d/l; ln -s ./d/ m`:   "d/l>../a m>d",
		`ln -s .. up; ln -s ../../x d/up`:  "!d/up !up",
		`rm a; ln -s /etc/passwd a`:        "!a",
	} {
		root := newRoot(t, `mkdir d; echo 1 >a; echo 1 >d/b; ln -s /data data; touch -t 202001010000 a d/b`)
		baseline := expect.Value(TakeBaseline(root))
		run(t, root, script)
		found := expect.Value(Scan(root, Query{Baseline: baseline}))
		var got []string
		for _, file := range found.Files {
			if file.Deleted {
				file.Path = "-" + file.Path
			}
			got = append(got, strings.TrimSuffix(file.Path+">"+file.Link, ">"))
		}
		for _, path := range found.Outward {
			got = append(got, "!"+path)
		}
		expect.Equal(t, script, strings.Join(got, " "), want)
	}
}

func TestGlobs(t *testing.T) {
	for _, c := range []struct{ glob, takes, leaves string }{
		{"*.pt", "a.pt", "d/a.pt"},
		{"**/*.pt", "a.pt", "d/a.log"},
		{"**/*.pt", "d/e/a.pt", "pt"},
		{"./runs/", "runs/a/b", "runs2/a"},
		{"runs/**/best", "runs/best", "best"},
		{"r?n-[0-9]", "run-7/a", "run-x/a"},
		{"size=[1 2]/*", "size=[1 2]/a", "size=3/a"},
		{"[", "[", "a"},
	} {
		if s := selectGlobs([]string{c.glob}); !s.takes(c.takes) || s.takes(c.leaves) {
			t.Errorf("%s must take %s and leave %s", c.glob, c.takes, c.leaves)
		}
	}
}

func FuzzGlob(f *testing.F) {
	f.Add(strings.Repeat("**/", 40)+"x", strings.Repeat("a/", 100)+"b")
	f.Add(`[\`, "a/b")
	f.Fuzz(func(t *testing.T, glob, path string) {
		if selectGlobs([]string{glob}).takes(path) && !selectGlobs([]string{glob}).takes(path+"/below") {
			t.Errorf("%q takes %q, but not what is below it", glob, path)
		}
	})
}

func fileOf(path, content string) File {
	return File{Path: path, Size: int64(len(content)), Mode: 0o644, Digest: workdir.Digest(fmt.Sprintf("%x", sha256.Sum256([]byte(content))))}
}

// serving returns a Read that gives a content a byte at a time, and fails from an offset on.
func serving(content string, breaksAt int64, offsets *[]int64) func(context.Context, workdir.Digest, int64) ([]byte, error) {
	return func(_ context.Context, _ workdir.Digest, offset int64) ([]byte, error) {
		if offset == breaksAt {
			return nil, errors.New("broken")
		}
		*offsets = append(*offsets, offset)
		return []byte(content[offset : offset+1]), nil
	}
}

func TestPutResumesAndVerifies(t *testing.T) {
	var offsets []int64
	root := newRoot(t, "")
	put := func(path, served string, breaksAt int64) error {
		offsets = nil
		return expect.ErrorOf(Target{Root: root, Read: serving(served, breaksAt, &offsets)}.Put(t.Context(), "", fileOf(path, "abcd")))
	}
	expect.Error(t, put("f", "abcd", 2), "broken")
	expect.OK(t, put("f", "abcd", -1))
	expect.Equal(t, "the rest", offsets, []int64{2, 3})

	expect.Error(t, put("g", "xxcd", 2), "broken")
	expect.OK(t, put("g", "abcd", -1))
	expect.Equal(t, "after a damaged draft", offsets, []int64{2, 3, 0, 1, 2, 3})

	expect.Error(t, put("h", "xxcd", -1), "checksum")
	expect.Equal(t, "the folder", run(t, root, "ls -A; cat f g"), "f\ng\nabcdabcd")
}

func TestPutLeadsNowhereElse(t *testing.T) {
	outside := t.TempDir()
	root := newRoot(t, "mkdir task; ln -s "+outside+" task/out; ln -s . task/self")
	for _, file := range []File{
		fileOf("../f", ""), fileOf("a/../../f", ""), fileOf(filepath.Join(outside, "f"), ""), fileOf(".", ""), fileOf("out/f", ""),
		{Path: "l", Link: outside}, {Path: "l", Link: ".."}, {Path: "l", Link: "self/../f"}, {Path: "self/l", Link: ".."},
		{Path: "..", Deleted: true}, {Path: "setuid", Mode: os.ModeSetuid, Digest: EmptyDigest},
	} {
		if _, err := (Target{Root: root, Overwrite: Files}).Put(t.Context(), "task", file); err == nil {
			t.Errorf("%+v was written", file)
		}
	}
	expect.Equal(t, "the folders", run(t, root, "ls -A "+outside+"; find . | sort"), ".\n./task\n./task/out\n./task/self\n")
}
