// Package auth lets a server and its callers authenticate each other. It has tokens, the certificates
// that tokens pin, and the environment variables that carry secrets.
package auth

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"unicode"
)

// A token's text is allot1_ID_REST. REST holds, in base 32, the secret, the pin's key, the pin's name,
// and a checksum of the id and those three.
const (
	tokenFamily = "allot"
	tokenFormat = tokenFamily + "1"
	idBytes     = 5
	secretBytes = 24
)

var encoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

var (
	// ErrNotToken is ParseToken's error for a text that does not even begin as a token.
	ErrNotToken = errors.New("this is no token of allot's, which begin with " + tokenFormat + "_")
	errDamaged  = errors.New("the token is mistyped or cut short: copy it again, whole")
	errFormat   = errors.New("the token is mistyped, or comes from a newer allot")
)

// TokenID names a token in lists and logs. It is not secret.
type TokenID string

// Token admits its holder to one cluster, and lets the holder tell that cluster's servers from any
// other. Printing a token shows only its id.
type Token struct {
	ID     TokenID
	Pin    Pin
	secret *[secretBytes]byte // a pointer, so that fmt can show only its address
}

// NewToken returns a random token.
func NewToken(pin Pin) *Token {
	var id [idBytes]byte
	secret := new([secretBytes]byte)
	rand.Read(id[:])
	rand.Read(secret[:])
	return &Token{TokenID(encoding.EncodeToString(id[:])), pin, secret}
}

// ParseToken reads what Reveal wrote, in any letter case, and ignores any spaces, line breaks or quotes
// that copying has added. Its errors never repeat the text.
func ParseToken(text string) (*Token, error) {
	text = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune("\ufeff\"'", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
	parts := strings.Split(text, "_")
	switch {
	case !strings.HasPrefix(text, tokenFamily):
		return nil, ErrNotToken
	case len(parts) != 3:
		return nil, errDamaged
	case parts[0] != tokenFormat:
		return nil, errFormat
	}
	rest, err := encoding.DecodeString(parts[2])
	if err != nil || len(rest) <= secretBytes+sha256.Size+crc32.Size {
		return nil, errDamaged
	}
	secret, key, name := rest[:secretBytes], rest[secretBytes:][:sha256.Size], rest[secretBytes+sha256.Size:len(rest)-crc32.Size]
	token := &Token{TokenID(parts[1]), Pin{[sha256.Size]byte(key), string(name)}, (*[secretBytes]byte)(bytes.Clone(secret))}
	if token.Reveal() != text {
		return nil, errDamaged
	}
	return token, nil
}

// BeginsAsToken reports whether text may be a token or part of one, and so must not be shown.
func BeginsAsToken(text string) bool {
	return strings.HasPrefix(strings.ToLower(text), tokenFormat+"_")
}

// Reveal returns the token's text, which is the secret.
func (t *Token) Reveal() string {
	rest := slices.Concat(t.secret[:], t.Pin.Key[:], []byte(t.Pin.Name))
	rest = binary.BigEndian.AppendUint32(rest, crc32.ChecksumIEEE(slices.Concat([]byte(t.ID), rest)))
	return fmt.Sprintf("%s_%s_%s", tokenFormat, t.ID, encoding.EncodeToString(rest))
}

func (t *Token) String() string { return "token " + string(t.ID) }

// Hash returns what a server stores in place of the token. The secret is random,
// so a slow hash would add nothing.
func (t *Token) Hash() []byte {
	sum := sha256.Sum256(t.secret[:])
	return sum[:]
}

// Matches reports, in constant time, whether hash is the token's.
func (t *Token) Matches(hash []byte) bool { return subtle.ConstantTimeCompare(t.Hash(), hash) == 1 }
