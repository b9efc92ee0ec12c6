// Package s3 keeps blobs in an object store that speaks Amazon's S3 protocol.
package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/allot/allot/internal/files/blob"
)

const (
	// partBytes is the size of one request in the upload of a large file. Parts are read from the file as they
	// are sent, and take no memory.
	partBytes = 64 << 20
	// maxParts is the most that S3 takes for one object.
	maxParts = 10_000
	// tries is how often a request is made before its caller is told, who then tries again at its own pace.
	tries = 3
)

// Bucket is a blob.Store whose blobs are the objects at a location.
type Bucket struct {
	client minio.Core
	at     Location
}

// Open finds the credentials. It sends no request.
func Open(settings Settings) (*Bucket, error) {
	endpoint, err := settings.endpoint()
	if err != nil {
		return nil, err
	}
	keys, err := settings.credentials()
	if err != nil {
		return nil, err
	}
	scheme, host, _ := strings.Cut(endpoint, "://")
	client, err := minio.New(host, &minio.Options{
		Creds: keys, Secure: scheme == "https", Region: settings.region(), Transport: newTransport(), MaxRetries: tries,
	})
	if err != nil {
		return nil, err
	}
	return &Bucket{minio.Core{Client: client}, settings.Location}, nil
}

// Within returns the store of the blobs whose names begin with a folder.
func (b *Bucket) Within(folder string) blob.Store {
	return &Bucket{b.client, Location{b.at.Bucket, b.key(folder)}}
}

func (b *Bucket) key(name string) string { return path.Join(b.at.Prefix, name) }

// Put implements blob.Store.
func (b *Bucket) Put(ctx context.Context, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() > partBytes {
		// A server that was killed during this upload has left parts, which no listing shows but which cost money.
		_ = b.client.RemoveIncompleteUpload(ctx, b.at.Bucket, b.key(name))
	}
	ctx, cancel := context.WithCancel(ctx) // after a part has failed, this ends the others
	defer cancel()
	options := minio.PutObjectOptions{PartSize: uint64(max(partBytes, info.Size()/maxParts+1))}
	if _, err := b.client.Client.PutObject(ctx, b.at.Bucket, b.key(name), file, info.Size(), options); err != nil {
		return b.explain(err)
	}
	_ = os.Remove(path) // one that is left behind is put again, or swept
	return nil
}

// Open implements blob.Store.
func (b *Bucket) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	if offset == 0 {
		return b.get(ctx, name, "")
	}
	return b.get(ctx, name, fmt.Sprintf("bytes=%d-", offset))
}

// ReadAt implements blob.Store.
func (b *Bucket) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	body, err := b.get(ctx, name, fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(into))-1))
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.ReadFull(body, into)
	return err
}

func (b *Bucket) get(ctx context.Context, name, byteRange string) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if byteRange != "" {
		options.Set("Range", byteRange)
	}
	body, _, _, err := b.client.GetObject(ctx, b.at.Bucket, b.key(name), options)
	switch {
	case minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable: // it begins at the end
		return http.NoBody, nil
	case err != nil:
		return nil, b.explain(err)
	}
	return download{body, b}, nil
}

// download keeps a connection that breaks from passing for the end of its blob.
type download struct {
	io.ReadCloser

	from *Bucket
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, d.from.explain(err)
}

// Stat implements blob.Store.
func (b *Bucket) Stat(ctx context.Context, name string) (blob.Info, error) {
	info, err := b.client.StatObject(ctx, b.at.Bucket, b.key(name), minio.StatObjectOptions{})
	return blob.Info{Name: name, Size: info.Size, Written: info.LastModified}, b.explain(err)
}

// List implements blob.Store.
func (b *Bucket) List(ctx context.Context) (blobs []blob.Info, _ error) {
	folder := strings.TrimPrefix(b.at.Prefix+"/", "/")
	for object := range b.client.ListObjectsIter(ctx, b.at.Bucket, minio.ListObjectsOptions{Prefix: folder, Recursive: true}) {
		if object.Err != nil {
			return nil, b.explain(object.Err)
		}
		if !strings.HasSuffix(object.Key, "/") { // some stores list folders too
			blobs = append(blobs, blob.Info{Name: strings.TrimPrefix(object.Key, folder), Size: object.Size, Written: object.LastModified})
		}
	}
	return blobs, ctx.Err()
}

// Remove implements blob.Store.
func (b *Bucket) Remove(ctx context.Context, name string) error {
	err := b.explain(b.client.RemoveObject(ctx, b.at.Bucket, b.key(name), minio.RemoveObjectOptions{}))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// explain sorts an error into the two kinds that blob.Store knows. It keeps only the text of the cause, which
// might otherwise pass for io.EOF or a missing file.
func (b *Bucket) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case minio.ToErrorResponse(err).Code == minio.NoSuchKey:
		return fmt.Errorf("%s: %w", b.at, fs.ErrNotExist)
	}
	return fmt.Errorf("%w: bucket %s: %s", blob.ErrUnavailable, b.at.Bucket, err.Error())
}
