package harness

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// ObjectStore is a SeaweedFS server on the loopback, with the bucket "lab". allot reaches it through a proxy,
// with which a test can cut it off.
type ObjectStore struct {
	Setting string // for a server file
	Down    atomic.Bool

	s      *Sandbox
	client *minio.Client
}

// StartObjectStore returns once the store takes objects. It needs weed on the PATH.
func (s *Sandbox) StartObjectStore() *ObjectStore {
	s.Helper()
	address, client, err := s.startSeaweed()
	// It is told its eight ports, and exits if another test has taken one of them meanwhile.
	for tries := 1; err != nil && tries < 3; tries++ {
		s.Log(err)
		address, client, err = s.startSeaweed()
	}
	s.Check(err)
	store := &ObjectStore{s: s, client: client}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if store.Down.Load() {
			panic(http.ErrAbortHandler) // which drops the connection
		}
		forward.ServeHTTP(w, r)
	}))
	s.Cleanup(proxy.Close)
	s.Write("s3-keys", fmt.Sprintf("[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3Key, s3Secret))
	store.Setting = fmt.Sprintf("storage: {url: 's3://lab/allot', endpoint: '%s', credentials_file: s3-keys}\n", proxy.URL)
	return store
}

const s3Key, s3Secret = "test-key", "test-secret"

// startSeaweed returns the address of its S3 gateway once that takes objects, or an error if it has exited.
func (s *Sandbox) startSeaweed() (address string, client *minio.Client, err error) {
	s.Check(errors.Join(os.RemoveAll(s.Path("weed")), os.Mkdir(s.Path("weed"), 0o700)))
	args := []string{
		"server", "-dir=weed", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1000", "-volume.max=100", "-volume.minFreeSpace=100MiB",
		"-s3", "-s3.port.iceberg=0", "-s3.localSocket=weed/s3.sock", "-filer.localSocket=weed/filer.sock",
	}
	var held []net.Listener // until all are chosen, so that no two are the same
	for _, service := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{"port.grpc", "port"} {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			s.Check(err)
			port := listener.Addr().(*net.TCPAddr).Port
			held, address, args = append(held, listener), listener.Addr().String(), append(args, fmt.Sprintf("-%s.%s=%d", service, flag, port))
			s.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", service, port)) }) // no flag moves these
		}
	}
	for _, listener := range held {
		s.Check(listener.Close())
	}
	weed := s.Launch(s.WithEnv("AWS_ACCESS_KEY_ID="+s3Key, "AWS_SECRET_ACCESS_KEY="+s3Secret).Program("weed", args...))
	client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(s3Key, s3Secret, ""), Region: "us-east-1", MaxRetries: 1})
	s.Check(err)
	s.Await("SeaweedFS to take an object", func() bool {
		select {
		case <-weed.Exited:
			err = fmt.Errorf("SeaweedFS has exited: %s", weed)
			return true
		default:
		}
		_ = client.MakeBucket(s.Context(), "lab", minio.MakeBucketOptions{}) // it may be there from the last try
		_, err = client.PutObject(s.Context(), "lab", "probe", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		return err == nil
	})
	return address, client, err
}

// Count returns how many objects match a pattern, below the folder of any one of allot's stores.
func (o *ObjectStore) Count(pattern string) (n int) {
	for object := range o.client.ListObjectsIter(o.s.Context(), "lab", minio.ListObjectsOptions{Recursive: true}) {
		o.s.Check(object.Err)
		if matches, _ := path.Match("allot/*/"+pattern, object.Key); matches {
			n++
		}
	}
	return n
}
