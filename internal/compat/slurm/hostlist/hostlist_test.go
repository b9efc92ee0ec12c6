package hostlist

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// The short forms are those of `scontrol show hostlist` in Slurm 22.05.
var lists = map[string]string{
	"":                  "",
	"n1":                "n1",
	"a,b":               "a b",
	"n[1-3,7]":          "n1 n2 n3 n7",
	"n[08-11]":          "n08 n09 n10 n11",
	"n[9-10]":           "n9 n10",
	"n[3,1-2]":          "n3 n1 n2",
	"n[1,02]":           "n1 n02",
	"n[1,1]":            "n1 n1",
	"a[1-2],b1,a3":      "a1 a2 b1 a3",
	"box,box-[2-3]":     "box box-2 box-3",
	"r1n[1-2],r2n[1-2]": "r1n1 r1n2 r2n1 r2n2",
	"10.0.0.[4-5]":      "10.0.0.4 10.0.0.5",
}

func TestCompressAndExpand(t *testing.T) {
	for short, long := range lists {
		expect.Equal(t, long, Compress(strings.Fields(long)), short)
		names, err := Expand(short)
		expect.OK(t, err)
		expect.Equal(t, short, strings.Join(names, " "), long)
	}
}

func TestExpandReadsWhatCompressNeverWrites(t *testing.T) {
	for short, long := range map[string]string{
		"r[1-2]n[1-2]":  "r1n1 r1n2 r2n1 r2n2",
		"n[1-2].lab":    "n1.lab n2.lab",
		"a b\r\nc[1],,": "a b c1",
	} {
		names, err := Expand(short)
		expect.OK(t, err)
		expect.Equal(t, short, strings.Join(names, " "), long)
	}
}

func TestExpandRefuses(t *testing.T) {
	for _, list := range []string{"n[1", "n1]", "n[]", "n[a]", "n[3-1]", "n[[1]]", "n[0-65536]", "a[1-300]b[1-300]", "a[1-65536],b"} {
		if names, err := Expand(list); err == nil {
			t.Errorf("%q gives %d names", list, len(names))
		}
	}
}

func FuzzExpand(f *testing.F) {
	for short := range lists {
		f.Add(short)
	}
	f.Fuzz(func(t *testing.T, list string) {
		names, err := Expand(list)
		if err != nil {
			return
		}
		again, err := Expand(Compress(names))
		expect.OK(t, err)
		expect.Equal(t, list, again, names)
	})
}
