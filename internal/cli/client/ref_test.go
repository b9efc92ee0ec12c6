package client

import (
	"strings"
	"testing"
)

func TestParseRefs(t *testing.T) {
	for text, want := range map[string]string{
		"7":         "7",
		"3, Last":   "3 0",
		"last.3":    "0.3",
		"3-5,9":     "3 4 5 9",
		"7.fit.0-1": "7.fit.0 7.fit.1",
		"7.2024.1":  "7.2024.1",
		"7.pre-1.2": "7.pre-1.2",
		"1-2.0":     "1.0 2.0",
	} {
		refs, err := parseRefs(text)
		var ids []string
		for _, r := range refs {
			ids = append(ids, r.ID())
		}
		if got := strings.Join(ids, " "); err != nil || got != want {
			t.Errorf("parseRefs(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestParseRefsRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                    "not a job or a task",
		"7.fit":               "not a job or a task",
		"-1":                  "not a job or a task",
		"0":                   "numbered from 1",
		"5-3":                 "runs backwards",
		"1-999999999":         "at most 10000",
		"9223372036854775807": "too large",
	} {
		if _, err := parseRefs(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("parseRefs(%q): %v; want %q", text, err, want)
		}
	}
}

func FuzzParseRefs(f *testing.F) {
	for _, seed := range []string{"7", "last.2", "3-5,9", "7.fit.0-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		refs, err := parseRefs(text)
		if err == nil && (len(refs) == 0 || len(refs) > MaxRefs) {
			t.Fatalf("%d refs", len(refs))
		}
		for _, r := range refs {
			if again, err := parseRefs(r.ID()); r.Job != lastJob && (err != nil || again[0].ID() != r.ID()) {
				t.Fatalf("%s reads back as %v, %v", r, again, err)
			}
		}
	})
}
