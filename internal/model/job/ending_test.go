package job

import (
	"testing"
	"time"
)

func TestParseSignal(t *testing.T) {
	for text, want := range map[string]Signal{
		"USR1@90s":      {"USR1", 90 * time.Second},
		"sigusr2 @ 2m":  {"USR2", 2 * time.Minute},
		"10@90":         {"USR1", 90 * time.Second},
		"TERM":          {"TERM", time.Minute},
		"SIGINT@1h30m":  {"INT", 90 * time.Minute},
		"KILL@90s":      {},
		"USR1@":         {},
		"USR1@-5s":      {},
		"@90s":          {},
		"USR1@90s@120s": {},
	} {
		got, err := ParseSignal(text)
		if refused := want == (Signal{}); refused != (err != nil) || !refused && got != want {
			t.Errorf("ParseSignal(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func FuzzParseSignal(f *testing.F) {
	f.Add("USR1@90s")
	f.Add("12@1.5h")
	f.Fuzz(func(t *testing.T, text string) {
		signal, err := ParseSignal(text)
		if err != nil {
			return
		}
		if again, err := ParseSignal(signal.String()); err != nil || again != signal {
			t.Errorf("%q is %v, which reads as %v, %v", text, signal, again, err)
		}
	})
}
