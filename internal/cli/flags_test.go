package cli

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func FuzzDeviceFlag(f *testing.F) {
	for _, text := range []string{"2", " GPU = 2", "fpga=f1", "gpu=0,1", "=", "gpu=a=b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var flag, again deviceFlag
		if flag.Set(text) != nil {
			return
		}
		if err := again.Set(string(flag.name) + "=" + flag.address); err != nil || again != flag || !flag.given() {
			t.Errorf("%q gives %+v, which gives %+v, %v", text, flag, again, err)
		}
	})
}

func FuzzParseCluster(f *testing.F) {
	for _, text := range []string{"cpus=256,memory=1Ti,gpu=32", "memory-mb=1024", "gpu=50%", "gpu=1,GPU=2", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		items := strings.Split(text, ",")
		total, err := parseCluster(items)
		if err == nil && (len(total) != len(items) || slices.Min(slices.Collect(maps.Values(total))) < 0) {
			t.Errorf("%q gives %v", text, total)
		}
	})
}
