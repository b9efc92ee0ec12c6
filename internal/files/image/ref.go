// Package image brings OCI images to a node.
//
// A client reads a reference ([Parse]), finds its user's login ([FindLogin]), and has the source say
// which digest the reference stands for ([Pin]). A node's [Cache] then pulls that digest, and unpacks it
// into a folder that all its tasks share. An image comes from a registry, from an OCI layout or from an
// archive of `docker save`.
package image

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Kind is a kind of source, and the prefix of its references.
type Kind string

// The kinds of source.
const (
	Registry Kind = ""
	Layout   Kind = "oci:"
	Archive  Kind = "docker-archive:"
)

// Ref names an image.
type Ref struct {
	Kind  Kind
	Place string // the repository with its registry, or the path
	Tag   string // may be empty
	// Digest is set once the reference is pinned. It is that of an index or a manifest or, in an archive,
	// of a configuration. Each of those determines all of the image's files.
	Digest v1.Hash
}

// Parse reads [docker://]NAME[:TAG], oci:DIR[:TAG] or docker-archive:FILE[:NAME:TAG], any of which may
// end with @DIGEST. A path that has a digest has no tag, and so may hold colons.
func Parse(text string) (ref Ref, err error) {
	rest := strings.TrimSpace(text)
	if at := strings.LastIndex(rest, "@sha256:"); at >= 0 {
		ref.Digest, err = v1.NewHash(rest[at+len("@"):])
		if err != nil {
			return Ref{}, fmt.Errorf("%q does not end with a whole digest: %w", text, err)
		}
		rest = rest[:at]
	}
	for _, kind := range []Kind{Layout, Archive} {
		if path, has := strings.CutPrefix(rest, string(kind)); has {
			ref.Kind, ref.Place = kind, path
			if !ref.Pinned() {
				ref.Place, ref.Tag, _ = strings.Cut(path, ":")
			}
			if ref.Place == "" {
				return Ref{}, fmt.Errorf("%q lacks a path", text)
			}
			return ref, nil
		}
	}
	ref.Place, ref.Tag, err = parseName(strings.TrimPrefix(rest, "docker://"))
	if err != nil {
		return Ref{}, fmt.Errorf("%q is not an image: %w", text, err)
	}
	return ref, nil
}

func parseName(text string) (repository, tag string, _ error) {
	switch extension := strings.ToLower(filepath.Ext(text)); {
	case extension == ".sqsh", extension == ".sif", extension == ".squashfs":
		return "", "", errors.New("allot reads no squashfs files; name the image that this one was made from")
	case extension == ".tar", strings.IndexAny(text, "/.~") == 0:
		return "", "", errors.New("write a folder as oci:DIR, and a file of `docker save` as docker-archive:FILE")
	}
	parsed, err := name.NewTag(text)
	if err != nil {
		return "", "", err
	}
	return parsed.Context().Name(), parsed.TagStr(), nil
}

// Pinned reports whether r has a digest.
func (r Ref) Pinned() bool { return r.Digest != v1.Hash{} }

// String returns the text that Parse reads.
func (r Ref) String() string {
	if !r.Pinned() {
		return r.Name()
	}
	if r.Kind != Registry {
		r.Tag = ""
	}
	return r.Name() + "@" + r.Digest.String()
}

// Name is String without the digest, for messages.
func (r Ref) Name() string { return strings.TrimSuffix(string(r.Kind)+r.Place+":"+r.Tag, ":") }

// From returns r with a relative path taken from dir.
func (r Ref) From(dir string) Ref {
	if r.Kind != Registry && !filepath.IsAbs(r.Place) {
		r.Place = filepath.Join(dir, r.Place)
	}
	return r
}
