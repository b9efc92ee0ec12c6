package manual

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// varying matches what differs from run to run on any page.
var varying = regexp.MustCompile(strings.Join([]string{
	`\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?( [A-Z]{3,5}| [-+]\d+)?`, // a moment
	`\b(\d+(\.\d+)?(ms|s|m|h))+\b`,                             // a duration
	`\(devel\)|\bv\d+\.\d+\.\d+\S*`,                            // allot's version
	`up in \S+`,                                                // allot's home
}, "|"))

// waitNote matches the note that a command prints if it happens to find its job with nothing running.
var waitNote = regexp.MustCompile(`(?m)^allot: job \d+ waits: .*$`)

// matches reports whether a command printed what its block shows. The pages call their reader u1.
func (b block) matches(shown []string, printed, user string) bool {
	masks := []*regexp.Regexp{varying, regexp.MustCompile(`\b(u1|` + regexp.QuoteMeta(user) + `)\b`)}
	if b.has("varies") {
		masks = slices.Insert(masks, 0, regexp.MustCompile(b.marks["varies"]))
	}
	printed = waitNote.ReplaceAllString(printed, "")
	want, got := stableLines(shown, masks), stableLines(strings.Split(printed, "\n"), masks)
	switch {
	case b.has("any-order"):
		slices.Sort(want)
		slices.Sort(got)
	case b.has("last-line"):
		want = []string{"...", want[len(want)-1], "..."}
	}
	return linesMatch(want, got)
}

// stableLines drops blank lines, hides what the masks match, and ignores the widths of columns.
func stableLines(lines []string, masks []*regexp.Regexp) (stable []string) {
	for _, line := range lines {
		line = strings.Join(strings.Fields(line), " ")
		for _, mask := range masks {
			line = mask.ReplaceAllString(line, "*")
		}
		if line != "" {
			stable = append(stable, line)
		}
	}
	return stable
}

// linesMatch compares lines. In want, "..." stands for any number of them.
func linesMatch(want, got []string) bool {
	switch {
	case len(want) == 0:
		return len(got) == 0
	case want[0] == "...":
		return linesMatch(want[1:], got) || len(got) > 0 && linesMatch(want, got[1:])
	}
	return len(got) > 0 && want[0] == got[0] && linesMatch(want[1:], got[1:])
}

func TestOnlyWhatVariesMayDifferFromThePage(t *testing.T) {
	for _, test := range []struct {
		mark, shown, printed string
		want                 bool
	}{
		{"", "1  u1  running  3.4s", "1 me running 1m2s\n", true},
		{"", "1  u1  running  3.4s", "1 me waiting 3.4s\n", false},
		{"", "1  u2  running", "1 me running\n", false},
		{"", "", "allot: job 3 waits: the next try is in 1s\n", true},
		{"", "", "a warning\n", false},
		{"", "a\n...\nd", "a\nb\nc\nd\n", true},
		{"", "a\n...\nd", "a\nb\nc\n", false},
		{"", "a\nb", "b\na\n", false},
		{"any-order", "a\nb", "b\na\n", true},
		{"any-order", "a\nb", "b\nb\n", false},
		{"last-line", "a\nb", "c\nb\n", true},
		{"last-line", "a\nb", "a\nc\n", false},
	} {
		b := block{marks: map[string]string{test.mark: ""}}
		if got := b.matches(strings.Split(test.shown, "\n"), test.printed, "me"); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
