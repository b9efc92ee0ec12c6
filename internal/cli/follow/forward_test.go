package follow

import (
	"strings"
	"testing"
)

func FuzzParsePorts(f *testing.F) {
	for _, text := range []string{"8888", " 0:80 ", "1:host:2", "65536", "-1", ":", "80:0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParsePorts(text)
		if err == nil && (p.remote < 1 || p.remote > 65535 || p.local > 65535 || strings.Trim(text, "0123456789: \t\n\r\v\f\u0085\u00a0") != "" && strings.TrimSpace(text) == text) {
			t.Errorf("%q gives %+v", text, p)
		}
	})
}
