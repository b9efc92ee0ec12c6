package cli

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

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
