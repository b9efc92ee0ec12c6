package report

import (
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// convertible matches what a spreadsheet may take for a formula, a number, a date or a truth value.
var convertible = lazy.Regexp(`(?i)^\PL|^(true|false)\s*$|^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\s,./-]*\d`)

// Cell returns a user's text so that a spreadsheet that opens it from CSV keeps it as
// text: behind an apostrophe if it could be taken for anything else. As in Text, control
// characters become escapes. So does the semicolon, at which some locales begin a new cell.
func Cell(text string) string {
	text = strings.ReplaceAll(Text(text), ";", `\x3b`)
	if convertible().MatchString(text) {
		return "'" + text
	}
	return text
}
