package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
)

const (
	// MaxSize bounds an image, both as its source holds it and unpacked.
	MaxSize = 128 << 30
	// maxDocument bounds an index, a manifest or a configuration.
	maxDocument = 8 << 20
	// maxNesting bounds the indexes on the way to a manifest.
	maxNesting = 4
	// parallelLayers is how many layers are fetched at once.
	parallelLayers = 3
)

// Access is what a user has with which to read an image.
type Access struct {
	Login Login
	// AsUser calls a function with only that user's rights. If it is nil, this process's rights will do.
	AsUser func(func() error) error
}

// open opens a regular file as the user.
func (a Access) open(path string) (file *os.File, err error) {
	open := func() error {
		file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0) // a FIFO must not hang
		return err
	}
	if a.AsUser == nil {
		err = open()
	} else {
		err = a.AsUser(open)
	}
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return file, nil
}

// source is a place that holds an image.
type source interface {
	// describe reads all but the layers. Of an image for several machines, it prefers this one's.
	describe(ctx context.Context) (*description, error)
	// fetch calls save with the content of each layer, perhaps for several at once.
	fetch(ctx context.Context, layers []layer, save func(layer, io.Reader) error) error
}

func openSource(ref Ref, access Access) (source, error) {
	switch ref.Kind {
	case Layout:
		return addressed{layout{ref, access}}, nil
	case Archive:
		return archive{ref, access}, nil
	default:
		store, err := newRegistry(ref, access.Login)
		return addressed{store}, err
	}
}

type description struct {
	digest v1.Hash // as in Ref
	config *v1.ConfigFile
	layers []layer // the lowest first
}

type layer struct {
	name   string  // by which the source knows it
	size   int64   // as the source holds it
	diffID v1.Hash // the digest of its uncompressed form
}

// newDescription joins a configuration to its layers, and checks them.
func newDescription(digest v1.Hash, config []byte, layers []layer) (*description, error) {
	parsed, err := v1.ParseConfigFile(bytes.NewReader(config))
	switch {
	case err != nil:
		return nil, fmt.Errorf("its configuration is damaged: %w", err)
	case len(layers) == 0 || len(parsed.RootFS.DiffIDs) != len(layers):
		return nil, errors.New("it is not a container's image, with layers that its configuration lists")
	case parsed.OS != "linux":
		return nil, fmt.Errorf("it is for %q, and not for Linux", parsed.OS)
	}
	var total int64
	for i := range layers {
		layers[i].diffID = parsed.RootFS.DiffIDs[i]
		if layers[i].size < 0 || layers[i].size > MaxSize-total {
			return nil, tooLarge(MaxSize)
		}
		total += layers[i].size
	}
	return &description{digest, parsed, layers}, nil
}

func tooLarge(limit int64) error {
	return fmt.Errorf("it is larger than the limit of %s", formatSize(limit))
}

func formatSize(size int64) string { return humanize.IBytes(uint64(size)) }

// Pin returns ref with its digest, once its source has shown that the user can read the image.
func Pin(ctx context.Context, ref Ref, access Access) (Ref, error) {
	from, err := openSource(ref, access)
	if err != nil {
		return ref, err
	}
	found, err := from.describe(ctx)
	if err == nil && ref.Kind == Layout { // only there can a user be allowed the manifest and not the layers
		err = from.fetch(ctx, found.layers, func(layer, io.Reader) error { return nil })
	}
	if err != nil {
		return ref, err
	}
	ref.Digest = found.digest
	return ref, nil
}

// store holds content by its digest, as a registry and a layout do.
type store interface {
	// top returns the digest of the index or manifest that the reference names.
	top(ctx context.Context) (v1.Hash, error)
	manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
	blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
}

// addressed is the source that a store makes.
type addressed struct{ store }

func (s addressed) describe(ctx context.Context) (*description, error) {
	top, err := s.top(ctx)
	if err != nil {
		return nil, err
	}
	manifest, err := s.findManifest(ctx, top)
	if err != nil {
		return nil, err
	}
	config, err := readDocument(ctx, s.blob, manifest.Config.Digest)
	if err != nil {
		return nil, err
	}
	var layers []layer
	for _, each := range manifest.Layers {
		layers = append(layers, layer{name: each.Digest.String(), size: each.Size})
	}
	return newDescription(top, config, layers)
}

// findManifest follows indexes to the manifest for this machine or, failing that, for any with Linux.
func (s addressed) findManifest(ctx context.Context, digest v1.Hash) (*v1.Manifest, error) {
	for range maxNesting {
		text, err := readDocument(ctx, s.manifest, digest)
		if err != nil {
			return nil, err
		}
		if manifest, err := v1.ParseManifest(bytes.NewReader(text)); err == nil && manifest.Config.Digest.Hex != "" {
			return manifest, nil
		}
		index, err := v1.ParseIndexManifest(bytes.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("its manifest is damaged: %w", err)
		}
		choices := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool { return d.Platform != nil && d.Platform.OS != "linux" })
		if len(choices) == 0 {
			break
		}
		native := slices.IndexFunc(choices, func(d v1.Descriptor) bool { return d.Platform != nil && d.Platform.Architecture == runtime.GOARCH })
		digest = choices[max(native, 0)].Digest
	}
	return nil, errors.New("it has no manifest for Linux")
}

// readDocument reads a small piece of content, and checks it against its digest.
func readDocument(ctx context.Context, open func(context.Context, v1.Hash) (io.ReadCloser, error), digest v1.Hash) ([]byte, error) {
	content, err := open(ctx, digest)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	text, err := io.ReadAll(io.LimitReader(content, maxDocument))
	if err == nil && digestOf(text) != digest {
		err = fmt.Errorf("%s does not match its digest, or is over %s", digest, formatSize(maxDocument))
	}
	return text, err
}

func digestOf(content []byte) v1.Hash {
	digest, _, _ := v1.SHA256(bytes.NewReader(content)) // reading memory cannot fail
	return digest
}

func (s addressed) fetch(ctx context.Context, layers []layer, save func(layer, io.Reader) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for _, each := range layers {
		group.Go(func() error {
			digest, err := v1.NewHash(each.name)
			if err != nil {
				return err
			}
			content, err := s.blob(ctx, digest)
			if err != nil {
				return err
			}
			defer content.Close()
			return save(each, content)
		})
	}
	return group.Wait()
}
