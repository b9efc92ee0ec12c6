// Package workdir carries a working directory to the attempts of a job.
//
// A client lists the directory ([Scan]) and packs it ([Tree.Pack]) into a plain tar archive with no
// times or owners, so that the same files always have the same digest. A server keeps archives in a
// [Store]. A worker keeps them in a [Cache], from which it unpacks one copy for each attempt.
package workdir

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/allot/allot/internal/files/blob"
)

// DefaultLimit is the size of the largest archive that a server takes, unless told otherwise.
const DefaultLimit = 500 << 20

// ChunkBytes is the most of an archive that one message carries.
const ChunkBytes = 1 << 20

// Digest is an archive's SHA-256, in lower-case hexadecimal.
type Digest string

// ParseDigest checks the form of a digest.
func ParseDigest(text string) (Digest, error) {
	if len(text) != 2*sha256.Size || strings.Trim(text, "0123456789abcdef") != "" {
		return "", fmt.Errorf("the digest %.80q is not a SHA-256 in lower-case hexadecimal", text)
	}
	return Digest(text), nil
}

// Key names one user's archive on a disk. Users never share an archive, so knowing a digest gives
// nobody another user's files, and does not even reveal that they exist.
type Key string

// KeyOf returns the key of a user's archive.
func KeyOf(user string, digest Digest) Key {
	sum := sha256.Sum256([]byte(user + "\x00" + string(digest)))
	return Key(hex.EncodeToString(sum[:]))
}

const partSuffix = blob.DraftSuffix

// paths returns the archive's path in a folder, and the path that it has there while it is incomplete.
func (k Key) paths(folder string) (whole, part string) {
	whole = filepath.Join(folder, string(k))
	return whole, whole + partSuffix
}

// Within returns path relative to dir, if it lies there. Both are absolute.
func Within(dir, path string) (string, bool) {
	relative, err := filepath.Rel(dir, path)
	return relative, err == nil && filepath.IsLocal(relative)
}
