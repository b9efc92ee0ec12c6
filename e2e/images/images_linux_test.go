//go:build integration

package images

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/image/imagetest"
	"github.com/allot/allot/internal/worker/device/smitest"
)

func TestAGangRunsFromAPrivateImage(t *testing.T) {
	eachWorker(t, func(t *testing.T, l *lab, start func() *harness.Process) {
		start()
		user := l.loggedIn("nobody")
		gang := user.Start(l.script(`echo $RANK >/tmp/own; echo $RANK >/dev/shm/allot-test-$MASTER_PORT-$RANK
			ranks=$("$ALLOT_BIN" barrier $RANK)
			echo $(id -u) $(id -un) $(ls /app /app/old) $(cat /app/version /app/private /tmp/own /dev/shm/allot-test-$MASTER_PORT-*) "$ranks" >$RANK
			"$ALLOT_BIN" barrier; rm /dev/shm/allot-test-$MASTER_PORT-$RANK`, "--gang", "--tasks", "2")...).Exits(0)
		gang.Says("image " + l.image + ": fetching")
		for _, rank := range []string{"0", "1"} {
			expect.Equal(t, "rank "+rank, l.Read("public/"+rank), `65534 nobody /app: old private version /app/old: b 1 root's `+rank+` 0 1 ["0","1"]`+"\n")
		}
		expect.Equal(t, "pulls", l.layersSent(), 1)

		// A task's changes are its own, and are discarded.
		user.Allot(l.script(`rm -r /app/old; mkdir /app/old /new; echo changed >/app/version; touch $HOME/a /bin/a`)...)
		user.WantOutput("1\nb\n", l.script(`cat /app/version; ls /app/old; test ! -e /new`)...)
		l.Await("the changes to be removed", func() bool {
			return len(expect.Value(filepath.Glob(l.Dir+"/home/*/*.scratch")))+len(expect.Value(filepath.Glob(l.Dir+"/*/home/*/*.scratch"))) == 0
		})
		user.WantOutput("CapPrm:\t0000000000000000\nNoNewPrivs:\t1\n", l.script(`grep -e CapPrm -e NoNewPrivs /proc/self/status`)...)
	})
}

func TestAllElseWorksInside(t *testing.T) {
	eachWorker(t, func(t *testing.T, l *lab, start func() *harness.Process) {
		worker, user := start(), l.loggedIn("nobody")
		user.Allot(l.script(`echo inside >/tmp/own; "$ALLOT_BIN" report loss=0.25; echo $$ >pid; `+harness.UntilReleased+`; cat /app/version`, "-d")...)
		user.AwaitPid("public/pid")
		l.CrashWorker("n", worker)
		start()
		user.WantOutput("inside\nyes "+l.Path("public")+"\n", "exec", "1", "sh", "-c", `cat /tmp/own; echo $FROM_IMAGE $(pwd)`)
		user.Refuses(127, "command not found", "exec", "1", "perl")
		user.WantOutput("inside\n", "ssh", "1", "cat /tmp/own")
		l.Write("ssh_config", user.Allot("ssh", "--config"))
		l.Timed(user.Program("scp", "-F", "ssh_config", "1.allot:/tmp/own", "by-scp"))
		expect.Equal(t, "what scp brought", l.Read("by-scp"), "inside\n")
		l.Write("public/released", "")
		user.Allot("wait", "1")
		user.AwaitShown("0.25", "results", "1")
		user.WantAttempts("1", "n:succeeded")

		screen := user.StartOnScreen("run", "-it", "--image", l.image, "--env", "PS1=ready> ", "sh")
		screen.Ask(`echo "<$TERM $(stty size) $FROM_IMAGE>"`, "<vt220 24 60 yes>").Expect("ready> ").Press("exit 7\r").Ends(7)

		user.Refuses(127, `cannot run "perl": command not found`, "run", "--image", l.image, "perl")
		user.Refuses(143, "time limit", l.script("sleep 600", "--time", "1s")...)
		user.Refuses(137, "ran out of memory", l.script(`a=x; while :; do a=$a$a; done`, "--memory", "64Mi")...)
	})
}

func TestAPipelinePassesFilesBetweenContainers(t *testing.T) {
	eachWorker(t, func(_ *testing.T, l *lab, start func() *harness.Process) {
		start()
		l.Mkdir("project", 0o777)
		l.Write("project/code", "from the snapshot\n")
		l.Write("project/job.yaml", fmt.Sprintf(`snapshot: true
image: %s
stages:
  - {name: make, command: [sh, -ec, "cat code /app/version >model"]}
  - {name: use, after: make, command: [sh, -ec, 'grep -rh . $ALLOT_INPUTS/make >$ALLOT_SUBMIT_DIR/used']}
`, l.image))
		run := l.loggedIn("nobody").Command("run", "-f", "job.yaml")
		run.Dir = l.Path("project")
		l.Launch(run).Exits(0)
		expect.Equal(l, "what the second stage read", l.Read("project/used"), "from the snapshot\n1\n")
	})
}

func TestOutputsAreKeptFromAMountAndNeverLostInTheImage(t *testing.T) {
	l := newLab(t)
	l.StartWorker("n", capacity...)
	user := l.loggedIn("nobody")
	run := []string{"run", "--image", l.image, "--mounts", "public:/out", "--outputs", "model", "--cwd"}
	user.Allot(append(run, "/out/{index}", "sh", "-c", "pwd >model")...)
	user.Allot("fetch", "1", "fetched")
	expect.Equal(t, "the file that came back", l.Read("fetched/model"), "/out/0\n")
	user.Refuses(126, "its outputs would be lost", append(run, "/app/old", "touch", "model")...)
}

func TestATaskHasTheImagesEnvironmentAndOnlyItsOwnMounts(t *testing.T) {
	eachWorker(t, func(t *testing.T, l *lab, start func() *harness.Process) {
		start()
		user := l.loggedIn("nobody").WithEnv("OF_HOST=1")
		env := user.Allot(l.script("env", "--env", "PATH=/first:$PATH", "--env", "OF_JOB=1")...)
		for line, want := range map[string]bool{"PATH=/first:/opt/bin:/bin\n": true, "OF_JOB=1": true, "FROM_IMAGE=yes": true, "OF_HOST": false, "LOGINS": false} {
			expect.Equal(t, line+" is in the environment", strings.Contains(env, line), want)
		}
		user.WantOutput("/app\n", "run", "--image", l.image, "--cwd", "/app", "sh", "-c", "pwd")

		l.Mkdir("private/open", 0o777)
		user.Allot(l.script("touch /out/made", "--mounts", "public:/out")...)
		expect.OK(t, expect.ErrorOf(os.Stat(l.Path("public/made"))))
		user.Refuses(1, "Read-only", l.script("touch /in/more", "--mounts", "public:/in:ro")...)
		user.Refuses(126, "permission denied", l.script("ls /in", "--mounts", "private/open:/in")...)
		user.Refuses(2, "Permission denied", l.script("ls /in", "--mounts", "private:/in")...)
		user.Refuses(1, "Permission denied", l.script("cat /host/etc/shadow", "--mounts", "/:/host")...)
		user.Refuses(126, "no such file", l.script("true", "--mounts", "missing:/in")...)
	})
}

func TestAMountFollowsTheHostsLinksAndLeavesThem(t *testing.T) {
	l := newLab(t)
	l.StartWorker("n", capacity...)
	elsewhere := t.TempDir() // which is not in the container
	l.Check(os.MkdirAll(elsewhere+"/cache/models", 0o755))
	l.Check(os.Mkdir(elsewhere+"/runs", 0o755))
	l.Check(os.WriteFile(elsewhere+"/labels", []byte("cat\n"), 0o644))
	links := []string{"cache", "runs", "labels"}
	for _, name := range links {
		l.Check(os.Symlink(filepath.Join(elsewhere, name), l.Path(name)))
	}
	l.WithEnv("DOCKER_CONFIG="+l.Path("docker")).Allot("run", "--image", l.image, "--cwd", "runs", "--mounts", "labels:ro", "--mounts", "cache/models",
		"sh", "-ec", "cat $ALLOT_SUBMIT_DIR/labels >seen; touch $ALLOT_SUBMIT_DIR/cache/models/new")
	expect.Equal(t, "what the task read and wrote", l.Read("runs/seen")+l.Read("cache/models/new"), "cat\n")
	for _, name := range links {
		expect.Equal(t, "the link "+name, expect.Value(os.Readlink(l.Path(name))), filepath.Join(elsewhere, name))
	}
}

func TestALoginIsItsOwnersAlone(t *testing.T) {
	l := newLab(t)
	l.StartWorker("n", capacity...)
	owner, other := l.loggedIn("nobody"), l.As("daemon")
	other.Refuses(125, "UNAUTHORIZED", l.script("true")...)
	owner.Refuses(125, "MANIFEST_UNKNOWN", "run", "--image", l.address+"/team/train:v2", "true")
	owner.Allot(l.script("true")...)
	shown := owner.Allot("show", "--json", "1") + owner.Allot("run", "env") + l.Read("home/allot.log")
	if strings.Contains(shown, password) || strings.Contains(shown, base64.StdEncoding.EncodeToString([]byte("team:"+password))) {
		t.Errorf("the login shows: %s", shown)
	}

	// While the registry is down, a digest is accepted unchecked. The node has the image, and still asks.
	pinned := l.image + "@" + expect.Value(newImage("1").Digest()).String()
	pulls := l.layersSent()
	l.registry.Crash()
	run := other.Start("run", "--image", pinned, "cat", "/app/private").Says("waiting for its registry")
	l.startRegistry()
	run.Exits(126).Says("UNAUTHORIZED")

	l.loggedIn("daemon").WantOutput("root's\n", l.script("touch /app/private; cat /app/private")...)
	expect.Equal(t, "pulls, before and after a second user", []int{pulls, l.layersSent()}, []int{1, 0})
}

func TestARegistryThatIsDownCostsOnlyTime(t *testing.T) {
	l := newLab(t)
	user := l.loggedIn("nobody")
	user.Allot(l.script("cat /app/version >version", "-d", "--time", "5s")...)
	user.Allot(l.script("true", "-d")...)
	l.push("2")
	l.registry.Crash()
	worker := l.StartWorker("n", capacity...)
	user.AwaitShown("waiting for its registry", "why", "1")
	user.Allot("run", "true")
	user.AwaitShown("waiting for its registry", "why", "2")
	user.Allot("cancel", "2")
	user.Refuses(143, "cancelled", "wait", "2")
	l.CrashWorker("n", worker)
	l.StartWorker("n", capacity...)
	user.AwaitShown("waiting for its registry", "why", "1")
	user.Allot("run", "sleep", "5") // so that the time limit would have passed
	l.startRegistry()
	user.Allot("wait", "1")
	user.WantAttempts("1", "n:succeeded")
	expect.Equal(t, "the version that ran", l.Read("public/version"), "1\n")
}

func TestALocalImageIsReadAsItsUser(t *testing.T) {
	l := newLab(t)
	l.StartWorker("n", capacity...)
	imagetest.WriteLayout(t, l.Path("private/layout"), newImage("local"))
	l.WantOutput("0\nlocal\n", "run", "--image", "oci:private/layout", "sh", "-c", "id -u; cat /app/version")
	l.As("nobody").Refuses(126, "permission denied", "run", "--image", "oci:private/layout", "true")
}

func TestAJobWithAnImageGoesOnlyWhereItCanRun(t *testing.T) {
	l := newLab(t)
	l.Launch(l.Program("unshare", "--user", "--map-root-user", "sh", "-ec", `echo 0 >/proc/sys/user/max_user_namespaces
		allot doctor >doctor || true; exec allot worker --node-name barred --declare cpus=8`))
	l.AwaitReady("barred")
	if report := l.Read("doctor"); !strings.Contains(report, "user.max_user_namespaces=") {
		t.Errorf("the doctor gives no step:\n%s", report)
	}
	user := l.loggedIn("nobody")
	user.Refuses(125, "images", l.script("true")...)
	l.StartWorker("n", "--declare", "cpus=1")
	user.Allot(l.script("true", "--tasks", "2")...)
	user.WantAttempts("1", "n:succeeded", "n:succeeded")
}

// newGPULab returns a lab whose workers find two cards with real device files, and a driver.
func newGPULab(t *testing.T) (*lab, *smitest.Host) {
	l, smi := newLab(t), smitest.Install(t, smitest.Cards(2)...)
	smi.InstallDeviceFiles(l.Path("sysroot"))
	l.Check(os.MkdirAll(l.Path("sysroot/usr/lib64"), 0o755))
	l.Write("sysroot/usr/lib64/libcuda.so.580.1", "the host's\n")
	l.Check(os.Symlink("libcuda.so.580.1", l.Path("sysroot/usr/lib64/libcuda.so.1")))
	l.Timed(l.Program("chmod", "-R", "a+rwX", "sysroot"))
	smi.Share()
	l.Env = append(slices.DeleteFunc(l.Env, func(entry string) bool { return entry == "CUDA_VISIBLE_DEVICES=" }), "PATH="+smi.Dir+":"+os.Getenv("PATH"))
	return l, smi
}

func TestAnImageIsNotFencedByFilesThatHaveFailedTheProof(t *testing.T) {
	l, smi := newGPULab(t)
	smi.Change(func(s *smitest.State) { s.Cards[0].File, s.Cards[1].File = s.Cards[1].File, s.Cards[0].File })
	l.StartWorker("n", capacity...)
	user := l.loggedIn("nobody")
	user.Allot(l.script(`echo $CUDA_VISIBLE_DEVICES $ALLOT_NODE_GPU >$ALLOT_NODE_GPU; until [ -e 0 -a -e 1 ]; do sleep 0.05; done`, "--gpu", "1", "--tasks", "2")...)
	expect.Equal(t, "the cards' numbers", l.Read("public/0")+l.Read("public/1"), "0 0\n1 1\n")
	user.WantShown("1", "the driver lists GPU 1")
}

func TestATaskHasItsOwnGPUAndTheDriver(t *testing.T) {
	l, _ := newGPULab(t)
	l.startOrdinaryWorker(capacity...) // which has no cgroup to fence with

	// No driver is behind the files, so one that may be opened fails for want of it.
	const look = `for f in /host/nvidia[0-9]; do cat $f 2>&1 | grep -q 'No such device' && echo $f; done; echo "<$CUDA_VISIBLE_DEVICES>"`
	user := l.loggedIn("nobody")
	user.WantOutput("<>\n", l.script(look+"; test ! -e /usr/lib/libcuda.so.1", "--mounts", "sysroot/dev:/host")...)
	printed := user.Allot(l.script(look+"; cat /usr/lib/libcuda.so.1 $LD_LIBRARY_PATH/libcuda.so.1; echo $ALLOT_NODE_GPU", "--mounts", "sysroot/dev:/host", "--gpu", "1")...)
	const want = "/host/nvidia%d\n<0>\nthe host's\nthe host's\n%d\n" // the cards' minor numbers are not their indices
	if printed != fmt.Sprintf(want, 1, 0) && printed != fmt.Sprintf(want, 0, 1) {
		t.Errorf("the task printed:\n%s", printed)
	}
}
