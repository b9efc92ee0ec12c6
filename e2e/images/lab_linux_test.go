//go:build integration

package images

import (
	"archive/tar"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/image/imagetest"
)

const (
	password = "open sesame"
	htpasswd = "team:$2b$04$HISzOJZIYTkSJ0TuxHGVneONIkvAcQHddJIZPkhngjClED.Mhvaiy\n"
)

var programs = sync.OnceValue(func() []byte {
	return harness.ProgramsLayer("sh", "cat", "env", "id", "ls", "mkdir", "rm", "sleep", "stty", "touch", "grep")
})

// newImage returns an image of three layers, of which the last hides parts of the second.
func newImage(version string) v1.Image {
	file := imagetest.File
	return imagetest.New(v1.Config{Env: []string{"PATH=/opt/bin:/bin", "FROM_IMAGE=yes", "RANK=99"}, WorkingDir: "/app"}, programs(),
		imagetest.Tar(file("app/gone", ""), file("app/old/a", ""), file("app/version", "0\n"), imagetest.Folder("usr/lib"),
			imagetest.Entry{Kind: tar.TypeReg, Name: "app/private", Mode: 0o600, Content: "root's\n"}),
		imagetest.Tar(file("app/.wh.gone", ""), file("app/old/.wh..wh..opq", ""), file("app/old/b", ""), file("app/version", version+"\n")))
}

// lab is a host that others may use, with a registry that has the image team/train:v1.
type lab struct {
	*harness.SharedHost

	address  string // the registry's
	registry *harness.Process
	image    string
	worker   *harness.Sandbox // the ordinary worker's, once it has been started
}

func newLab(t *testing.T) *lab {
	if os.Geteuid() != 0 {
		t.Fatal("needs root")
	}
	l := &lab{SharedHost: harness.NewSharedHost(t)}
	l.address = l.PrivateAddress()
	l.image = l.address + "/team/train:v1"
	l.Write("htpasswd", htpasswd)
	l.Write("registry.yml", fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: %q}\nauth: {htpasswd: {realm: lab, path: %s}}\n",
		l.Path("private/registry"), l.address, l.Path("htpasswd")))
	l.startRegistry()
	l.push("1")
	l.Mkdir("docker", 0o700)
	l.Write("docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, l.address, base64.StdEncoding.EncodeToString([]byte("team:"+password))))
	return l
}

func (l *lab) startRegistry() {
	l.registry = l.Launch(l.Program("docker-registry", "serve", "registry.yml"))
	l.Await("the registry", func() bool {
		conn, err := net.Dial("tcp", l.address)
		return err == nil && conn.Close() == nil
	})
}

func (l *lab) push(version string) {
	l.Check(remote.Write(expect.Value(name.NewTag(l.image, name.Insecure)), newImage(version), remote.WithAuth(&authn.Basic{Username: "team", Password: password})))
}

// layersSent counts the registry's answers with the largest layer.
func (l *lab) layersSent() int {
	digest := expect.Value(newImage("1").Manifest()).Layers[0].Digest
	return strings.Count(l.registry.Stdout(), `"GET /v2/team/train/blobs/`+digest.String())
}

// loggedIn returns the sandbox of a user who has done `docker login`.
func (l *lab) loggedIn(user string) *harness.Sandbox {
	return l.As(user).WithEnv("DOCKER_CONFIG=" + l.Path("docker"))
}

var capacity = []string{"--declare", "cpus=8"}

// startOrdinaryWorker starts the worker of node n as the user nobody.
func (l *lab) startOrdinaryWorker(flags ...string) *harness.Process {
	if l.worker == nil {
		l.Mkdir("nobody", 0o700)
		l.Check(os.Chown(l.Path("nobody"), harness.NobodyID, harness.NobodyID))
		l.worker = l.With("--worker").WithEnv("ALLOT_HOME="+l.Path("nobody/home"), "ALLOT_CLAIMS_DIR="+l.Path("nobody/claims"), "HOME="+l.Path("nobody"))
	}
	worker := l.worker.AsUnixUser(harness.NobodyID, append([]string{"worker", "--node-name", "n"}, flags...)...)
	if !harness.Await(func() bool { return l.Node("n").State == "ready" }) {
		l.Fatalf("never joined: %s", worker)
	}
	return worker
}

// eachWorker runs a test under each kind of worker. start starts the worker of node n.
func eachWorker(t *testing.T, test func(t *testing.T, l *lab, start func() *harness.Process)) {
	t.Parallel()
	t.Run("root", func(t *testing.T) {
		l := newLab(t)
		test(t, l, func() *harness.Process { return l.StartWorker("n", capacity...) })
	})
	t.Run("ordinary", func(t *testing.T) {
		l := newLab(t)
		test(t, l, func() *harness.Process { return l.startOrdinaryWorker(capacity...) })
	})
}

// script returns the arguments that run shell code in the lab's image.
func (l *lab) script(code string, flags ...string) []string {
	return append(append([]string{"run", "--image", l.image, "--cwd", "public"}, flags...), "sh", "-ec", code)
}
