package report

import (
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
)

// Text escapes a user's text so that a terminal shows it on one line and interprets none of it. Control
// characters and invalid bytes become escapes such as \x1b.
func Text(text string) string {
	if isPlain(text) {
		return text
	}
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) || r == utf8.RuneError && size == 1 {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

// isPlain reports whether text is all printable ASCII, as most cells of a large table are.
func isPlain(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

// Lines is Text for a message of several lines.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Text(line)
	}
	return strings.Join(lines, "\n")
}

// Number returns n with commas between its thousands.
func Number(n int) string { return humanize.Comma(int64(n)) }

// Count returns "1 task" or "1,200 tasks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Duration returns d in at most two units, such as 1.5s, 3m20s or 2d5h.
func Duration(d time.Duration) string {
	precision := time.Millisecond
	switch {
	case d >= 24*time.Hour:
		precision = time.Hour
	case d >= time.Hour:
		precision = time.Minute
	case d >= 10*time.Second:
		precision = time.Second
	case d >= time.Second:
		precision = 100 * time.Millisecond
	}
	return job.FormatDuration(d.Round(precision))
}

// convertible matches what a spreadsheet may take for a formula, a number, a date or a truth value.
var convertible = lazy.Regexp(`(?i)^\PL|^(true|false)\s*$|^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\s,./-]*\d`)

// Cell escapes a user's text so that a spreadsheet that opens it from CSV keeps it as text. It adds a
// leading apostrophe if the text could be taken for anything else. As in Text, control characters
// become escapes. So does the semicolon, which separates cells in some locales.
func Cell(text string) string {
	text = strings.ReplaceAll(Text(text), ";", `\x3b`)
	if convertible().MatchString(text) {
		return "'" + text
	}
	return text
}
