package job

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

var exampleMounts = map[string]Mount{
	"/data":            {Source: "/data"},
	" data:RO ":        {Source: "data", ReadOnly: true},
	"/data:/in":        {Source: "/data", Target: "/in"},
	"/my data:/in:ro":  {Source: "/my data", Target: "/in", ReadOnly: true},
	"/data:/in:rw":     {Source: "/data", Target: "/in"},
	"ro":               {Source: "ro"},
	"/data:/srv/ro:ro": {Source: "/data", Target: "/srv/ro", ReadOnly: true},
}

func TestParseMount(t *testing.T) {
	for text, want := range exampleMounts {
		expect.Equal(t, text, expect.Value(ParseMount(text)), want)
	}
	for _, text := range []string{"", ":/in", "/data:in", "/data:", "/data:/", "/data:/in:z", "/a:/b:/c", "/a\x00"} {
		expect.Error(t, expect.ErrorOf(ParseMount(text)), "mount")
	}
}

func FuzzParseMount(f *testing.F) {
	for text := range exampleMounts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := ParseMount(text + ":ro"); err == nil {
			expect.Equal(t, "the mount, read again", expect.Value(ParseMount(m.String())), m)
		}
	})
}
