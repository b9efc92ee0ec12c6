//go:build integration

package chaos

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	served "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/image/imagetest"
)

// A registry serves images that have bash, and can stall a pull in the middle of a layer.
type registry struct {
	*httptest.Server

	base   v1.Image
	common string   // the reference of base
	stalls sync.Map // from a layer's digest to its *stall, until it is asked for
}

// A stall holds up one download.
type stall struct{ reached, over chan struct{} }

func newRegistry(s *harness.Sandbox) *registry {
	r := &registry{base: imagetest.New(v1.Config{Env: []string{"PATH=/bin"}}, harness.ProgramsLayer("bash"))}
	inner := served.New(served.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodGet {
			if found, ok := r.stalls.LoadAndDelete(path.Base(request.URL.Path)); ok {
				w = &stallingWriter{ResponseWriter: w, stall: found.(*stall), gone: request.Context().Done()}
			}
		}
		inner.ServeHTTP(w, request)
	}))
	s.Cleanup(func() { r.CloseClientConnections(); r.Close() })
	r.common = r.push(s, "common", r.base)
	return r
}

func (r *registry) push(s *harness.Sandbox, tag string, image v1.Image) (ref string) {
	ref = r.Listener.Addr().String() + "/chaos:" + tag
	s.Check(remote.Write(expect.Value(name.NewTag(ref, name.Insecure)), image))
	return ref
}

// pushStalled makes a new image, whose file /version holds its tag. The first pull of that file stalls.
func (r *registry) pushStalled(s *harness.Sandbox, tag string) (ref string, _ *stall) {
	layer := expect.Value(imagetest.New(v1.Config{}, imagetest.Tar(imagetest.File("version", tag))).Layers())[0]
	st := &stall{make(chan struct{}), make(chan struct{})}
	r.stalls.Store(expect.Value(layer.Digest()).String(), st)
	return r.push(s, tag, expect.Value(mutate.AppendLayers(r.base, layer))), st
}

// A stallingWriter stalls in the middle of its first write.
type stallingWriter struct {
	http.ResponseWriter

	stall *stall
	gone  <-chan struct{} // closed when the client has
}

func (w *stallingWriter) Write(data []byte) (int, error) {
	st, half := w.stall, len(data)/2
	if st == nil {
		return w.ResponseWriter.Write(data)
	}
	w.stall = nil
	_, _ = w.ResponseWriter.Write(data[:half]) // the second write reports a failure
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	close(st.reached)
	select {
	case <-st.over:
	case <-w.gone:
	}
	n, err := w.ResponseWriter.Write(data[half:])
	return half + n, err
}
