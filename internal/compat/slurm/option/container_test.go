package option

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

func TestPyxisOptions(t *testing.T) {
	for text, want := range map[string]string{
		"registry.example#team/train:v1":              "registry.example/team/train:v1",
		"docker://ada@registry.example:5000#train:v1": "registry.example:5000/train:v1",
		"train@sha256:ab":                             "train@sha256:ab",
		"oci:/images/a#b":                             "oci:/images/a#b",
	} {
		expect.Equal(t, text, expect.Value(parse(Srun, "", nil, "--container-image", text)).Image, job.Image{Ref: want, Workdir: "."})
	}
	o := expect.Value(parse(Srun, "", map[string]string{"HOME": "/home/ada"}, "--container-image=x", "--container-workdir=/w", "--container-mount-home",
		"--container-mounts=/a:/b:rprivate+ro,/c", "--container-mounts=./d:/e:rw"))
	expect.Equal(t, "the image", o.Image, job.Image{Ref: "x", Workdir: "/w", Mounts: []job.Mount{
		{Source: "/home/ada"}, {Source: "/a", Target: "/b", ReadOnly: true}, {Source: "/c"}, {Source: "./d", Target: "/e"},
	}})
	expect.Error(t, expect.ErrorOf(parse(Srun, "", nil, "--container-mounts=tmpfs:/x")), "only files and folders")
}
