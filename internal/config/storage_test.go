package config

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/blob/s3"
)

func TestStorage(t *testing.T) {
	read := func(text string) (s3.Settings, error) {
		server, err := parseServer("s.yaml", []byte("storage: "+text))
		return server.Storage, err
	}
	expect.Equal(t, "a URL", expect.Value(read("S3://lab/a//b/")), s3.Settings{Location: s3.Location{Bucket: "lab", Prefix: "a/b"}})
	expect.Equal(t, "a mapping", expect.Value(read("{url: s3://lab, endpoint: 'host:9000', region: r, credentials_file: /keys}")),
		s3.Settings{Location: s3.Location{Bucket: "lab"}, Endpoint: "https://host:9000", Region: "r", CredentialsFile: "/keys"})
	for text, want := range map[string]string{
		"/var/lib/blobs":     "write s3://BUCKET/PREFIX",
		"s3://host:9000/lab": "endpoint as a key of its own",
		"s3://":              "not the name of a bucket",
		"{endpoint: host}":   "takes a url",
		"{url: s3://lab, endpoint: https://host/lab}":       "no bucket or key in it",
		"{url: s3://lab, role: true, credentials_file: /k}": "either role or",
	} {
		expect.Error(t, expect.ErrorOf(read(text)), "s.yaml:1", want)
	}
}
