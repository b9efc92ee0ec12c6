package image

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// stallTime is how long a registry may send nothing before it counts as down.
const stallTime = time.Minute

// registry is a repository as a store.
type registry struct {
	ref        Ref
	repository name.Repository
	puller     *remote.Puller
	fetched    map[v1.Hash][]byte // the manifest that top has read, since registries ration those
}

func newRegistry(ref Ref, login Login) (*registry, error) {
	repository, err := name.NewRepository(ref.Place)
	if err != nil {
		return nil, err
	}
	if isLoopback((&url.URL{Host: repository.RegistryStr()}).Hostname()) {
		repository, _ = name.NewRepository(ref.Place, name.Insecure) // as Docker does, it may use plain HTTP there
	}
	puller, err := remote.NewPuller(
		remote.WithAuth(login.authenticator()), remote.WithUserAgent("allot"),
		remote.WithTransport(guard{remote.DefaultTransport, login != ""}),
		remote.WithRetryStatusCodes(http.StatusRequestTimeout), // the callers deal with longer trouble
	)
	return &registry{ref, repository, puller, map[v1.Hash][]byte{}}, err
}

func (r *registry) top(ctx context.Context) (v1.Hash, error) {
	if r.ref.Pinned() {
		return r.ref.Digest, nil
	}
	found, err := r.puller.Get(ctx, r.repository.Tag(r.ref.Tag))
	if err != nil {
		return v1.Hash{}, err
	}
	r.fetched[found.Digest] = found.Manifest
	return found.Digest, nil
}

func (r *registry) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	text, have := r.fetched[digest]
	if !have {
		found, err := r.puller.Get(ctx, r.repository.Digest(digest.String()))
		if err != nil {
			return nil, err
		}
		text = found.Manifest
	}
	return io.NopCloser(bytes.NewReader(text)), nil
}

func (r *registry) blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	found, err := r.puller.Layer(ctx, r.repository.Digest(digest.String()))
	if err != nil {
		return nil, err
	}
	return found.Compressed()
}

// outage marks a failure to reach a registry.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

// IsOutage reports whether an error says that a registry is down or busy, so that a later try may work.
func IsOutage(err error) bool {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		code := answer.StatusCode
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, down := errors.AsType[outage](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	return down && !untrusted && !plain
}

// guard carries the requests to a registry. It marks the network's failures as outages, and ends a
// request that stalls. It also keeps a login off plain HTTP, to which the library falls back for private
// addresses.
type guard struct {
	next     http.RoundTripper
	hasLogin bool
}

func (g guard) RoundTrip(request *http.Request) (*http.Response, error) {
	secret := g.hasLogin && (request.Header.Get("Authorization") != "" || request.Method == http.MethodPost)
	if secret && request.URL.Scheme != "https" && !isLoopback(request.URL.Hostname()) {
		return nil, fmt.Errorf("%s does not use TLS, so allot sends it no login", request.URL.Host)
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	stall := time.AfterFunc(stallTime, func() { cancel(fmt.Errorf("nothing has come for %v", stallTime)) })
	end := func() { stall.Stop(); cancel(nil) }
	response, err := g.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		end()
		return nil, outage{err}
	}
	response.Body = guardedBody{response.Body, stall, end}
	return response, nil
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host) // a name gives no address
	return host == "localhost" || address.IsLoopback()
}

type guardedBody struct {
	io.ReadCloser

	stall *time.Timer
	end   func()
}

func (b guardedBody) Read(p []byte) (int, error) {
	b.stall.Reset(stallTime)
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = outage{err}
	}
	return n, err
}

func (b guardedBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}
