package image

import (
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/allot/allot/internal/base/expect"
)

var someDigest = "@sha256:" + strings.Repeat("ab", 32)

// These references are only parsed, and never resolved.
var references = map[string]string{
	"team/train":                               name.DefaultRegistry + "/team/train:latest",
	"\tdocker://registry.example/a/b:1.2\r":    "registry.example/a/b:1.2",
	"registry.example:5000/a/b:v" + someDigest: "registry.example:5000/a/b:v" + someDigest,
	"oci:img":                              "oci:/home/img",
	"oci:../img:v1":                        "oci:/img:v1",
	"oci:/a:b" + someDigest:                "oci:/a:b" + someDigest,
	"docker-archive:all.tar:team/train:v1": "docker-archive:/home/all.tar:team/train:v1",
}

func TestParse(t *testing.T) {
	for text, want := range references {
		expect.Equal(t, text, expect.Value(Parse(text)).From("/home").String(), want)
	}
	for text, want := range map[string]string{
		"":                    "not an image",
		"Team/Train":          "can only contain",
		"./img":               "oci:DIR",
		"train.tar":           "docker-archive:FILE",
		"/lustre/train.sqsh":  "squashfs",
		"oci:":                "lacks a path",
		"team/a@sha256:12345": "whole digest",
	} {
		expect.Error(t, expect.ErrorOf(Parse(text)), want)
	}
}

func FuzzParse(f *testing.F) {
	for text := range references {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := Parse(text + someDigest)
		if err != nil {
			return
		}
		again, err := Parse(ref.String())
		expect.OK(t, err)
		expect.Equal(t, "the pinned reference, read again", again, ref)
	})
}
