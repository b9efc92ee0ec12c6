package term

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"
)

func TestEscape(t *testing.T) {
	for keys, want := range map[string]string{
		"~.":         " out",
		"ls\r~.rest": "ls\r out",
		"a~.":        "a~.",
		"~~.":        "~.",
		"~/bin\r":    "~/bin\r",
		"~\r~.":      "~\r out",
		"\r~":        "\r",
	} {
		var e EscapeFilter
		passed, out := e.Filter([]byte(keys))
		if out {
			passed = append(passed, " out"...)
		}
		if string(passed) != want {
			t.Errorf("%q gives %q, want %q", keys, passed, want)
		}
	}
}

func FuzzEscapeIsTheSameKeyByKey(f *testing.F) {
	f.Add([]byte("a\r~~\r~x\n~."))
	f.Fuzz(func(t *testing.T, keys []byte) {
		var whole, single EscapeFilter
		want, wantOut := whole.Filter(keys)
		var got []byte
		out := false
		for i := 0; i < len(keys) && !out; i++ {
			var passed []byte
			passed, out = single.Filter(keys[i : i+1])
			got = append(got, passed...)
		}
		if !bytes.Equal(got, want) || out != wantOut {
			t.Errorf("%q %t, but at once %q %t", got, out, want, wantOut)
		}
	})
}

func TestModeTrackerUndoesOnlyWhatIsLeftSwitched(t *testing.T) {
	const output = "\x1b[?2004hprompt\x1b[?2004l\x1b[?1049h\x1b[?25l\x1b[?1006;1000h\x1b[?7l"
	for split := range len(output) {
		var shown strings.Builder
		m := NewModeTracker(&shown)
		m.Restore()
		fmt.Fprint(m, output[:split])
		fmt.Fprint(m, output[split:])
		m.Restore()
		m.Restore()
		fmt.Fprint(m, "more")
		want := output + plainText + "\x1b[?25h\x1b[?1000l\x1b[?1006l\x1b[?1049l" + "\x1b[?25l\x1b[?1000h\x1b[?1006h\x1b[?1049hmore"
		if shown.String() != want {
			t.Fatalf("split at %d: %q, want %q", split, shown.String(), want)
		}
	}
}

func FuzzModeTrackerPassesAllOnAndThenRestores(f *testing.F) {
	f.Add("\x1b[?1049h\x1b[?25l", "\x1b[?1006;1000h\x1b[?99999999999999999999;;l")
	f.Fuzz(func(t *testing.T, first, second string) {
		var shown strings.Builder
		m := NewModeTracker(&shown)
		fmt.Fprint(m, first)
		fmt.Fprint(m, second)
		if shown.String() != first+second {
			t.Errorf("it showed %q", shown.String())
		}
		after := NewModeTracker(io.Discard)
		after.switched, m.to = maps.Clone(m.switched), after
		m.Restore()
		if len(after.switched) > 0 {
			t.Errorf("it left %v", after.switched)
		}
	})
}
