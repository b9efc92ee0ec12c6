package s3

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/blob"
)

// open returns a bucket whose requests go to a handler.
func open(t *testing.T, settings Settings, handler http.HandlerFunc) (*Bucket, error) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	settings.Location, settings.Endpoint, settings.Region = Location{"bucket", "prefix"}, server.URL, "region"
	return Open(settings)
}

func setKey(t *testing.T, id string) {
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"} {
		t.Setenv(name, id)
	}
}

func TestWhereCredentialsComeFrom(t *testing.T) {
	file := func(id string) string {
		path := filepath.Join(t.TempDir(), "credentials")
		expect.OK(t, os.WriteFile(path, []byte("\ufeff[default]\r\naws_access_key_id = "+id+"\r\naws_secret_access_key = s\r\n"), 0o600))
		return path
	}
	signer := func(settings Settings) string {
		ids := make(chan string, 1)
		bucket, err := open(t, settings, func(w http.ResponseWriter, r *http.Request) {
			_, id, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
			id, _, _ = strings.Cut(id, "/")
			ids <- id
			w.WriteHeader(http.StatusNoContent)
		})
		expect.OK(t, err)
		expect.OK(t, bucket.Remove(t.Context(), "name"))
		return <-ids
	}
	t.Setenv("AWS_PROFILE", "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file("usual"))
	setKey(t, "variable")
	expect.Equal(t, "with a file of its own", signer(Settings{CredentialsFile: file("own")}), "own")
	expect.Equal(t, "with variables", signer(Settings{}), "variable")
	setKey(t, "")
	expect.Equal(t, "with neither", signer(Settings{}), "usual")
	expect.Error(t, expect.ErrorOf(open(t, Settings{CredentialsFile: filepath.Join(t.TempDir(), "none")}, nil)), "no such file", "AWS_ACCESS_KEY_ID")
}

func TestOnlyAMissingObjectPassesForOne(t *testing.T) {
	setKey(t, "key")
	bucket := expect.Value(open(t, Settings{}, func(w http.ResponseWriter, r *http.Request) {
		refuse := func(status int, code string) {
			w.WriteHeader(status)
			fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
		}
		switch name := strings.TrimPrefix(r.URL.Path, "/bucket/prefix/"); name {
		case "NoSuchKey", "NoSuchBucket":
			refuse(http.StatusNotFound, name)
		case "AccessDenied":
			refuse(http.StatusForbidden, name)
		default:
			w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "cut short")
		}
	}))
	for name, want := range map[string]error{"NoSuchKey": fs.ErrNotExist, "NoSuchBucket": blob.ErrUnavailable, "AccessDenied": blob.ErrUnavailable, "broken": blob.ErrUnavailable} {
		content, err := bucket.Open(t.Context(), name, 0)
		if err == nil {
			_, err = io.ReadAll(content)
			expect.OK(t, content.Close())
		}
		if !errors.Is(err, want) || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func FuzzLocation(f *testing.F) {
	for _, seed := range []string{"s3://bucket", " S3://bucket//a/../b/ ", "s3://key:secret@bucket", "https://host/bucket"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if at, err := ParseLocation(text); err == nil && at.Prefix == strings.TrimSpace(at.Prefix) {
			expect.Equal(t, "when read again", expect.Value(ParseLocation(at.String())), at)
		}
	})
}
