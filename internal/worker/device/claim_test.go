package device

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// fourGPUs declares GPUs 0 to 3, with the worker's GPU settings.
func fourGPUs(settings ...string) Options {
	return Options{Declare: []string{"gpu=4"}, Conf: gpuConf(settings...)}
}

func claim(t *testing.T, options Options, claimOptions ClaimOptions) *Claims {
	t.Helper()
	claims, err := discover(t, options).Claim(claimOptions)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, claims.Release()) })
	return claims
}

func wantFiles(t *testing.T, dir string, n int) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	expect.OK(t, err)
	if len(entries) != n {
		t.Errorf("%s holds %v, want %d files", dir, entries, n)
	}
}

func wantNoFolder(t *testing.T) {
	t.Helper()
	if _, err := os.Stat("claims"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the claims folder was made: %v", err)
	}
}

// taskCopy returns a copy of the claim file of a GPU, as a supervisor gets it.
func taskCopy(t *testing.T, claims *Claims, address string) *os.File {
	t.Helper()
	fd, err := syscall.Dup(int(filesOf(t, claims, At(resource.GPU, []string{address}))[0].Fd()))
	expect.OK(t, err)
	syscall.CloseOnExec(fd)
	file := os.NewFile(uintptr(fd), "")
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestClaimsAreDisjoint(t *testing.T) {
	bareHost(t)
	a := claim(t, fourGPUs("amount=1"), ClaimOptions{Holder: "a"})
	b := claim(t, fourGPUs("count=2"), ClaimOptions{Holder: "b"})
	wantAddresses(t, a.Capacity, addresses{"gpu": {"0"}})
	wantAddresses(t, b.Capacity, addresses{"gpu": {"1", "2"}})

	_, err := discover(t, fourGPUs("amount=2")).Claim(ClaimOptions{Holder: "c"})
	expect.Error(t, err, "cannot claim 2 GPUs: 1 of 4 unclaimed", `gpu 0 held by node "a"`, `gpu 1,2 held by node "b"`)

	rest := claim(t, fourGPUs(), ClaimOptions{Holder: "rest"})
	wantAddresses(t, rest.Capacity, addresses{"gpu": {"3"}})
	_, err = discover(t, fourGPUs()).Claim(ClaimOptions{Holder: "late"})
	expect.Error(t, err, "no GPU is left", `gpu 3 held by node "rest"`)

	expect.OK(t, b.Release())
	wantFiles(t, "claims", 2)
	expect.OK(t, errors.Join(a.Release(), rest.Release()))
	wantFiles(t, "claims", 0)
}

func TestShortClaimTakesNothing(t *testing.T) {
	bareHost(t)
	claim(t, fourGPUs(), ClaimOptions{Holder: "a"})
	_, err := discover(t, Options{Declare: []string{"fpga=2", "gpu=4"}}).Claim(ClaimOptions{Holder: "b"})
	expect.Error(t, err, "no GPU is left")
	wantFiles(t, "claims", 4)
}

func TestNothingToClaimMakesNoFolder(t *testing.T) {
	bareHost(t)
	claim(t, Options{}, ClaimOptions{})
	local := claim(t, fourGPUs("amount=3"), ClaimOptions{SkipDeclared: true})
	wantAddresses(t, local.Capacity, addresses{"gpu": {"0", "1", "2"}})
	if files := filesOf(t, local, local.Capacity.Devices); len(files) > 0 {
		t.Errorf("declared devices have the files %v", files)
	}
	expect.OK(t, local.Release())
	wantNoFolder(t)
}

func TestSkipDeclaredClaimsWhatWasFound(t *testing.T) {
	installSMI(t, smitest.Cards(1)...)
	claims := claim(t, Options{Declare: []string{"fpga=1"}}, ClaimOptions{SkipDeclared: true})
	wantAddresses(t, claims.Capacity, addresses{"fpga": {"0"}, "gpu": {"0"}})
	if got := claims.Capacity.Devices[1]; got.Memory != 40960 || len(filesOf(t, claims, []resource.Device{got})) != 1 {
		t.Errorf("%+v lost its memory or has no file", got)
	}
	wantFiles(t, "claims", 1)
}

func TestCoordinationOff(t *testing.T) {
	bareHost(t)
	options := fourGPUs("amount=1")
	options.Conf = append(options.Conf, "spark.resources.coordinate.enable=False")
	for range 2 {
		wantAddresses(t, claim(t, options, ClaimOptions{}).Capacity, addresses{"gpu": {"0", "1", "2", "3"}})
	}
	wantNoFolder(t)
}

func TestClaimsFolder(t *testing.T) {
	bareHost(t)
	defer syscall.Umask(syscall.Umask(0o077))
	claim(t, Options{Declare: []string{"gpu=1"}, Conf: []string{"spark.resources.dir=deep/er"}}, ClaimOptions{})
	wantNoFolder(t)
	for path, want := range map[string]string{"deep/er": "dtrwxrwxrwx", "deep/er/gpu.0.allot-claim": "-rw-rw-rw-"} {
		info, err := os.Stat(path)
		expect.OK(t, err)
		if info.Mode().String() != want {
			t.Errorf("%s has the mode %s, want %s", path, info.Mode(), want)
		}
		if !info.IsDir() && info.ModTime().Before(time.Now().AddDate(1, 0, 0)) {
			t.Errorf("%s is dated %s, so a cleaner would soon remove it", path, info.ModTime())
		}
	}
}

func TestOddAddressesStayInTheFolder(t *testing.T) {
	bareHost(t)
	long := strings.Repeat("x", 300)
	claims := claim(t, Options{Declare: []string{"gpu=../a,..,/dev/b,%2Fdev%2Fb," + long + "," + long + "y"}}, ClaimOptions{})
	wantFiles(t, "claims", 6)
	writeFile(t, "claims/notes.txt", "not ours")
	expect.OK(t, claims.Release())
	wantFiles(t, "claims", 1)
}

func TestTaskKeepsItsClaimAfterRelease(t *testing.T) {
	bareHost(t)
	first := claim(t, fourGPUs(), ClaimOptions{Holder: "a"})
	task := taskCopy(t, first, "2")
	expect.OK(t, first.Release())
	wantFiles(t, "claims", 1)

	second := claim(t, fourGPUs(), ClaimOptions{Holder: "b"})
	wantAddresses(t, second.Capacity, addresses{"gpu": {"0", "1", "3"}})
	expect.OK(t, errors.Join(task.Close(), second.Release()))
	wantFiles(t, "claims", 0)
}

func TestInheritedClaimsComeFirst(t *testing.T) {
	for amount, want := range map[string][]string{"1": {"2", "3"}, "2": {"2", "3"}, "3": {"0", "2", "3"}, "0": {"0", "1", "2", "3"}} {
		t.Run(amount, func(t *testing.T) {
			bareHost(t)
			first := claim(t, fourGPUs(), ClaimOptions{Holder: "a"})
			files := []*os.File{taskCopy(t, first, "3"), taskCopy(t, first, "2"), taskCopy(t, first, "3")}
			expect.OK(t, first.Release())

			again := claim(t, fourGPUs("amount="+amount), ClaimOptions{Holder: "a", Inherited: files})
			wantAddresses(t, again.Capacity, addresses{"gpu": want})
			_, err := discover(t, Options{Declare: []string{"gpu=2,3"}}).Claim(ClaimOptions{Holder: "b"})
			expect.Error(t, err, `gpu 2,3 held by node "a"`)
			expect.OK(t, again.Release())
			wantFiles(t, "claims", 0)
		})
	}
}

func TestLinksInTheFolderAreNotFollowed(t *testing.T) {
	for name, plant := range map[string]func(target, path string) error{
		"symbolic link": os.Symlink,
		"hard link":     os.Link,
		"dangling link": func(target, path string) error { return os.Symlink(target+".new", path) },
		"fifo":          func(_, path string) error { return syscall.Mkfifo(path, 0o666) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := bareHost(t)
			writeFile(t, "precious", "keep")
			expect.OK(t, os.Mkdir("claims", 0o777))
			expect.OK(t, plant(filepath.Join(dir, "precious"), "claims/gpu.1.allot-claim"))
			_, err := discover(t, fourGPUs()).Claim(ClaimOptions{})
			expect.Error(t, err, "cannot claim gpu 1", "gpu.1.allot-claim is a link or a special file")
			if text, _ := os.ReadFile("precious"); string(text) != "keep" {
				t.Errorf("the link's target now holds %q", text)
			}
			wantFiles(t, ".", 2)
			wantFiles(t, "claims", 1)
		})
	}
}

func TestOnlyAChosenFolderMayBeALink(t *testing.T) {
	bareHost(t)
	expect.OK(t, os.Symlink(t.TempDir(), "link"))
	if _, err := (claimsPlace{path: "link"}).lock(lockWait); err == nil {
		t.Error("a link in place of the default folder was followed")
	}
	folder, err := claimsPlace{path: "link", chosen: true}.lock(lockWait)
	expect.OK(t, err)
	folder.unlock()
}

func FuzzHolder(f *testing.F) {
	f.Add([]byte(`{"node": "a\u001b[2J", "user": "u", "pid": 1}`))
	f.Add([]byte(`{"pid": -1}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if text := readHolder(bytes.NewReader(content)).describe(); strings.ContainsAny(text, "\x1b\n\r") {
			t.Errorf("%q would reach the terminal", text)
		}
	})
}

func filesOf(t *testing.T, claims *Claims, devices []resource.Device) []*os.File {
	t.Helper()
	files, err := claims.take(devices)
	expect.OK(t, err)
	return files
}

// BenchmarkClaimWhileUsed is what a personal cluster adds to the start of a task on an idle device.
func BenchmarkClaimWhileUsed(b *testing.B) {
	b.Setenv(claimsDirVar, b.TempDir())
	devices := At("fpga", []string{"0"})
	claims, err := (&Inventory{Capacity: resource.Capacity{Devices: devices}}).Claim(ClaimOptions{Personal: true})
	for err == nil && b.Loop() {
		_, err = claims.take(devices)
		claims.drop(devices[0])
	}
	if err != nil {
		b.Fatal(err)
	}
}
