package follow

import (
	"slices"
	"strings"
	"testing"
)

// throughLines returns what a lineWriter has emitted after each chunk, and after finishing.
func throughLines(prefix string, chunks ...string) (steps []string) {
	var out strings.Builder
	w := lineWriter{emit: func(text []byte) { out.Write(text) }, prefix: []byte(prefix)}
	for _, chunk := range chunks {
		w.write([]byte(chunk))
		steps = append(steps, out.String())
		out.Reset()
	}
	w.finish()
	return append(steps, out.String())
}

func TestLineWriter(t *testing.T) {
	long := strings.Repeat("x", maxHeldLine)
	for name, test := range map[string]struct{ chunks, want []string }{
		"whole lines":        {[]string{"a", "b\nc", "\n\n"}, []string{"", "> ab\n", "> c\n> \n", ""}},
		"an unfinished line": {[]string{"a\nb"}, []string{"> a\n", "> b\n"}},
		"a progress meter":   {[]string{"1%\r2", "%\r"}, []string{"> 1%\r", "> 2%\r", ""}},
		"CRLF in two pieces": {[]string{"a\r", "\nb\r\n"}, []string{"> a\r", "\n> b\r\n", ""}},
		"a very long line":   {[]string{long, "y"}, []string{"> " + long, "", "y\n"}},
	} {
		if got := throughLines("> ", test.chunks...); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %.40q, want %.40q", name, got, test.want)
		}
	}
}

func FuzzLineWriterIgnoresChunking(f *testing.F) {
	f.Add("a\r", "\nb")
	f.Fuzz(func(t *testing.T, a, b string) {
		whole, pieces := strings.Join(throughLines("> ", a+b), ""), strings.Join(throughLines("> ", a, b), "")
		if whole != pieces {
			t.Errorf("whole %q, in pieces %q", whole, pieces)
		}
		if plain := strings.Join(throughLines("", a, b), ""); plain != a+b && plain != a+b+"\n" {
			t.Errorf("with no prefix: %q", plain)
		}
	})
}
