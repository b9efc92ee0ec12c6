package image

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
)

// maxDocuments bounds the bytes of JSON that are kept from one archive.
const maxDocuments = 64 << 20

// archive is a file of `docker save`, which may be compressed, as a source. It is read once to describe
// an image and once to fetch it. The library's reader would go through it again for each layer.
type archive struct {
	ref    Ref
	access Access
}

// saved is an image in an archive's manifest.json.
type saved struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// each calls visit for the archive's entries, under their clean names.
func (a archive) each(ctx context.Context, visit func(*tar.Header, io.Reader) error) error {
	file, err := a.access.open(a.ref.Place)
	if err != nil {
		return err
	}
	defer file.Close()
	// A plain archive is read from the file itself, in which the reader can skip entries.
	var content io.Reader = file
	if _, err := tar.NewReader(io.NewSectionReader(file, 0, maxDocument)).Next(); err != nil {
		plain, err := decompress(file)
		if err != nil {
			return err
		}
		defer plain.Close()
		content = io.LimitReader(plain, MaxSize)
	}
	for entries := tar.NewReader(content); ctx.Err() == nil; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("it is not a whole archive of `docker save`: %w", err)
		}
		header.Name = path.Clean(header.Name)
		if err := visit(header, entries); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (a archive) describe(ctx context.Context) (*description, error) {
	documents, layers, room := map[string][]byte{}, map[string]layer{}, maxDocuments
	links := map[string]string{} // a layer that occurs twice is stored once
	err := a.each(ctx, func(header *tar.Header, content io.Reader) error {
		room -= len(header.Name) + len(header.Linkname) + blockSize
		if room < 0 {
			return errors.New("it has too many entries for an archive of `docker save`")
		}
		if header.Typeflag == tar.TypeSymlink {
			links[header.Name] = path.Join(path.Dir(header.Name), header.Linkname)
		}
		layers[header.Name] = layer{name: header.Name, size: header.Size}
		if header.Size > maxDocument {
			return nil
		}
		text, err := io.ReadAll(content)
		if json.Valid(text) {
			documents[header.Name], room = text, room-len(text)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	chosen, err := a.choose(documents)
	if err != nil {
		return nil, err
	}
	var listed []layer
	for _, entry := range chosen.Layers {
		entry = path.Clean(entry)
		if target, isLink := links[entry]; isLink {
			entry = target
		}
		found, exists := layers[entry]
		if !exists {
			return nil, fmt.Errorf("it lacks its layer %s", entry)
		}
		listed = append(listed, found)
	}
	config := documents[path.Clean(chosen.Config)]
	return newDescription(digestOf(config), config, listed)
}

// choose returns the image that the reference names.
func (a archive) choose(documents map[string][]byte) (saved, error) {
	var images []saved
	if json.Unmarshal(documents["manifest.json"], &images) != nil {
		return saved{}, errors.New("it has no manifest.json, so it is not from `docker save`; `docker export` makes no image")
	}
	var tags []string
	for _, each := range images {
		switch {
		case a.ref.Pinned():
			if digestOf(documents[path.Clean(each.Config)]) == a.ref.Digest {
				return each, nil
			}
		case a.ref.Tag == "" && len(images) == 1, slices.ContainsFunc(each.RepoTags, a.isTag):
			return each, nil
		}
		tags = append(tags, each.RepoTags...)
	}
	if a.ref.Pinned() {
		return saved{}, fmt.Errorf("the file does not hold %s: has it been replaced?", a.ref.Digest)
	}
	return saved{}, chooseAmong(tags)
}

// isTag reports whether text is a way to write the reference's tag.
func (a archive) isTag(text string) bool {
	theirs, theirErr := name.NewTag(text)
	ours, ourErr := name.NewTag(a.ref.Tag)
	return theirErr == nil && ourErr == nil && theirs.Name() == ours.Name()
}

func (a archive) fetch(ctx context.Context, layers []layer, save func(layer, io.Reader) error) error {
	return a.each(ctx, func(header *tar.Header, content io.Reader) error {
		if at := slices.IndexFunc(layers, func(l layer) bool { return l.name == header.Name }); at >= 0 {
			return save(layers[at], content)
		}
		return nil
	})
}
