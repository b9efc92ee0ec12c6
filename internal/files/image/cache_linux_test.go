package image

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	served "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/image/imagetest"
)

const goodLogin = Login(`{"username":"ada","password":"right"}`)

// testRegistry asks for a login, and counts the blobs that it sends.
type testRegistry struct {
	*httptest.Server

	blobs, refusals atomic.Int32 // refusals is how many more requests for blobs it fails
}

func startRegistry(t *testing.T) *testRegistry {
	r, inner := new(testRegistry), served.New(served.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"who are you"}]}`, http.StatusUnauthorized)
			return
		}
		if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
			if r.refusals.Add(-1) >= 0 {
				http.Error(w, "back soon", http.StatusServiceUnavailable)
				return
			}
			r.blobs.Add(1)
		}
		inner.ServeHTTP(w, request)
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *testRegistry) ref(tag string) Ref {
	return expect.Value(Parse(r.Listener.Addr().String() + "/team/train:" + tag))
}

// push stores an image or an index, and returns its pinned reference.
func (r *testRegistry) push(t *testing.T, tag string, image remote.Taggable) Ref {
	expect.OK(t, remote.Push(expect.Value(name.NewTag(r.ref(tag).String())), image, remote.WithAuth(goodLogin.authenticator())))
	defer r.blobs.Store(0)
	return expect.Value(Pin(t.Context(), r.ref(tag), Access{Login: goodLogin}))
}

func imageWith(content string) v1.Image {
	again := tarOf(file("b", "2"))
	return imagetest.New(v1.Config{Env: []string{"A=1"}, WorkingDir: "/work"}, again, tarOf(file("a", content), file(".wh.b", "")), again)
}

func request(ref Ref, user string, login Login) Request {
	return Request{Ref: ref, User: user, Access: Access{Login: login}, Progress: func(string) {}}
}

func newCache(t *testing.T) Cache { return Cache{filepath.Join(t.TempDir(), "images"), 1 << 20} }

func expectImage(t *testing.T, cache Cache, want Request, content string) {
	t.Helper()
	got, err := cache.Get(t.Context(), want)
	if err != nil {
		t.Error(err)
		return
	}
	defer got.Close()
	expect.Equal(t, "files", list(got.Files), []string{"a -rwxr-xr-x " + content, "b -rwxr-xr-x 2"})
	expect.Equal(t, "settings", append(got.Env, got.Dir), []string{"A=1", "/work"})
}

func TestAPinnedImageIsPulledOnceWhereverItsTagGoes(t *testing.T) {
	r, cache := startRegistry(t), newCache(t)
	ref := r.push(t, "v1", imageWith("first"))
	r.push(t, "v1", imageWith("second"))
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() { expectImage(t, cache, request(ref, "ada", goodLogin), "first") })
	}
	all.Wait()
	expect.Equal(t, "blobs sent: the configuration and two layers", r.blobs.Load(), 3)
	r.Close()
	expectImage(t, cache, request(ref, "ada", ""), "first")
}

func TestPinGivesTheRegistrysWords(t *testing.T) {
	r := startRegistry(t)
	r.push(t, "v1", imageWith("x"))
	_, refused := Pin(t.Context(), r.ref("v1"), Access{})
	expect.Error(t, refused, "UNAUTHORIZED: who are you")
	_, missing := Pin(t.Context(), r.ref("v2"), Access{Login: goodLogin})
	expect.Error(t, missing, "MANIFEST_UNKNOWN")
	r.Close()
	_, down := Pin(t.Context(), r.ref("v1"), Access{Login: goodLogin})
	expect.Equal(t, "outages", []bool{IsOutage(refused), IsOutage(missing), IsOutage(down)}, []bool{false, false, true})
}

func TestADigestGivesAnotherUserNothing(t *testing.T) {
	r, cache, private := startRegistry(t), newCache(t), imageWith("secret")
	ref := r.push(t, "v1", private)
	expectImage(t, cache, request(ref, "ada", goodLogin), "secret")
	expect.Error(t, expect.ErrorOf(cache.Get(t.Context(), request(ref, "bob", ""))), "UNAUTHORIZED")

	// Nor does the manifest, in a place of their own.
	dir := t.TempDir()
	own := expect.Value(Parse(imagetest.WriteLayout(t, dir, private) + "@" + ref.Digest.String()))
	expect.OK(t, os.Remove(filepath.Join(dir, "blobs/sha256", expect.Value(private.Manifest()).Layers[1].Digest.Hex)))
	expect.Error(t, expect.ErrorOf(cache.Get(t.Context(), request(own, "bob", ""))), "no such file")

	r.blobs.Store(0)
	expectImage(t, cache, request(ref, "bob", goodLogin), "secret")
	expect.Equal(t, "blobs sent for a second user: the configuration", r.blobs.Load(), 1)
}

func TestALayoutsManifestGivesAnotherUserNothing(t *testing.T) {
	dir, cache, private := t.TempDir(), newCache(t), imageWith("secret")
	ref := expect.Value(Pin(t.Context(), expect.Value(Parse(imagetest.WriteLayout(t, dir, private))), Access{}))
	expectImage(t, cache, request(ref, "ada", ""), "secret")
	expect.OK(t, os.Remove(filepath.Join(dir, "blobs/sha256", expect.Value(private.Manifest()).Layers[1].Digest.Hex)))
	expect.Error(t, expect.ErrorOf(cache.Get(t.Context(), request(ref, "bob", ""))), "no such file")
}

func TestAPullWaitsForItsRegistry(t *testing.T) {
	r, cache := startRegistry(t), newCache(t)
	want := request(r.push(t, "v1", imageWith("x")), "ada", goodLogin)
	var said []string
	want.Progress = func(status string) { said = append(said, status) }
	r.refusals.Store(1)
	expectImage(t, cache, want, "x")
	if all := strings.Join(said, "\n"); !strings.Contains(said[0], "back soon") || !strings.Contains(all, "fetching, 100% of") {
		t.Errorf("the progress was:\n%s", all)
	}

	r.Close()
	ctx, cancel := context.WithCancel(t.Context())
	want.Progress = func(string) { cancel() }
	expect.Error(t, expect.ErrorOf(newCache(t).Get(ctx, want)), "canceled")
}

func TestAnIndexGivesEachMachineItsOwn(t *testing.T) {
	r, native := startRegistry(t), imageWith("native")
	foreign := expect.Value(mutate.ConfigFile(native, func() *v1.ConfigFile {
		config := expect.Value(native.ConfigFile()).DeepCopy()
		config.Architecture = "other"
		return config
	}()))
	index := v1.ImageIndex(empty.Index)
	for _, each := range []v1.Image{foreign, native} {
		platform := expect.Value(each.ConfigFile()).Platform()
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: each, Descriptor: v1.Descriptor{Platform: platform}})
	}
	expectImage(t, newCache(t), request(r.push(t, "both", index), "ada", goodLogin), "native")
	expect.Error(t, expect.ErrorOf(newCache(t).Get(t.Context(), request(r.push(t, "other", foreign), "ada", goodLogin))), "it is for other")
}

func TestLocalImages(t *testing.T) {
	dir := t.TempDir()
	var plain, zipped bytes.Buffer
	tag := func(text string) name.Tag { return expect.Value(name.NewTag(text)) }
	expect.OK(t, tarball.MultiWrite(map[name.Tag]v1.Image{tag("train:1"): imageWith("x"), tag("train:2"): imageWith("y")}, &plain))
	zipper := gzip.NewWriter(&zipped)
	expect.Value(zipper.Write(plain.Bytes()))
	expect.OK(t, zipper.Close())
	expect.OK(t, os.WriteFile(dir+"/a.tar", plain.Bytes(), 0o600))
	expect.OK(t, os.WriteFile(dir+"/a.tgz", zipped.Bytes(), 0o600))
	imagetest.WriteLayout(t, dir+"/layout", imageWith("x"))
	pin := func(text string) (Ref, error) { return Pin(t.Context(), expect.Value(Parse(text)).From(dir), Access{}) }

	for _, text := range []string{"oci:layout", "docker-archive:a.tar:train:1", "docker-archive:a.tgz:library/train:1"} {
		cache, want := newCache(t), request(expect.Value(Parse(expect.Value(pin(text)).String())), "ada", "")
		expectImage(t, cache, want, "x")
		want.User, want.AsUser = "bob", func(func() error) error { return fs.ErrPermission }
		expect.Error(t, expect.ErrorOf(cache.Get(t.Context(), want)), "permission denied")
	}
	expect.Error(t, expect.ErrorOf(pin("docker-archive:a.tar")), "train:1", "train:2")
	expect.Error(t, expect.ErrorOf(pin("docker-archive:layout/index.json")), "not a whole archive")

	pinned := expect.Value(pin("docker-archive:a.tar:train:1"))
	expect.OK(t, tarball.WriteToFile(dir+"/a.tar", tag("train:1"), imageWith("z")))
	expect.Error(t, expect.ErrorOf(newCache(t).Get(t.Context(), request(pinned, "ada", ""))), "has it been replaced")
}

func TestTheBudgetRemovesOnlyWhatIsNotInUse(t *testing.T) {
	r, cache := startRegistry(t), newCache(t)
	get := func(letter string, size int) (*Image, error) {
		return cache.Get(t.Context(), request(r.push(t, letter, imageWith(strings.Repeat(letter, size))), "ada", goodLogin))
	}
	exists := func(path string) bool { return expect.ErrorOf(os.Stat(path)) == nil }
	inUse, unused := expect.Value(get("a", 400<<10)), expect.Value(get("b", 400<<10))
	defer inUse.Close()
	unused.Close()
	live, dead := expect.Value(cache.NewScratch()), expect.Value(cache.NewScratch())
	defer live.Close()
	dead.lock.Close()
	expect.Value(get("c", 400<<10)).Close()
	expect.Equal(t, "what is left", []bool{exists(inUse.Files), exists(unused.Files), exists(live.Path), exists(dead.Path)}, []bool{true, false, true, false})

	expect.Error(t, expect.ErrorOf(get("d", 2<<20)), "larger than the limit of 1.0 MiB")
	expect.Equal(t, "drafts", len(expect.Value(filepath.Glob(cache.Path+"/*"+draftSuffix))), 0)
}

type answering func(*http.Request) (*http.Response, error)

func (f answering) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func TestALoginNeverTravelsInTheClear(t *testing.T) {
	// No request leaves this process.
	g := guard{answering(func(*http.Request) (*http.Response, error) { return &http.Response{Body: http.NoBody}, nil }), true}
	for url, want := range map[string]bool{"https://registry.example/": true, "http://localhost:1/": true, "http://registry.example/": false} {
		request := httptest.NewRequest(http.MethodGet, url, nil)
		request.SetBasicAuth("ada", "right")
		response, err := g.RoundTrip(request)
		if err == nil {
			response.Body.Close()
		}
		expect.Equal(t, url+" is sent", err == nil, want)
	}
}
