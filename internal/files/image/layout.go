package image

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// tagAnnotation names an image in a layout's index.
const tagAnnotation = "org.opencontainers.image.ref.name"

// layout is a folder in OCI's image layout as a store. The library's reader would not do, since it opens
// files with this process's rights.
type layout struct {
	ref    Ref
	access Access
}

func (l layout) top(context.Context) (v1.Hash, error) {
	if l.ref.Pinned() {
		return l.ref.Digest, nil
	}
	file, err := l.access.open(filepath.Join(l.ref.Place, "index.json"))
	if err != nil {
		return v1.Hash{}, err
	}
	defer file.Close()
	index, err := v1.ParseIndexManifest(io.LimitReader(file, maxDocument))
	if err != nil {
		return v1.Hash{}, fmt.Errorf("%s: %w", file.Name(), err)
	}
	var tags []string
	for _, each := range index.Manifests {
		tag := each.Annotations[tagAnnotation]
		if l.ref.Tag == "" && len(index.Manifests) == 1 || l.ref.Tag != "" && l.ref.Tag == tag {
			return each.Digest, nil
		}
		if tag != "" {
			tags = append(tags, tag)
		}
	}
	return v1.Hash{}, chooseAmong(tags)
}

// chooseAmong is the error for a reference that picks none of a file's or a folder's images.
func chooseAmong(tags []string) error {
	return fmt.Errorf("name one of its images, after a colon or as @DIGEST; its tags are [%s]", strings.Join(tags, " "))
}

func (l layout) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return l.blob(ctx, digest)
}

func (l layout) blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return l.access.open(filepath.Join(l.ref.Place, "blobs", digest.Algorithm, digest.Hex))
}
