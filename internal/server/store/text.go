package store

import (
	"strings"
	"unicode/utf8"
)

// PostgreSQL's text holds neither NUL nor bytes that are not UTF-8, and a user
// could put either in a name. So each such byte is stored as a character of the last
// private-use row, as is each byte of a character of that row. Other text is unchanged.
const escapeRow = 0x10ff00

func needsEscape(r rune) bool { return r == 0 || r == utf8.RuneError || r >= escapeRow }

func escape(text string) string {
	if !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if needsEscape(r) {
			r, size = escapeRow+rune(text[0]), 1
		}
		escaped.WriteRune(r)
		text = text[size:]
	}
	return escaped.String()
}

func unescape(escaped string) string {
	if !strings.ContainsFunc(escaped, needsEscape) {
		return escaped
	}
	var text strings.Builder
	for _, r := range escaped {
		if r >= escapeRow {
			text.WriteByte(byte(r))
		} else {
			text.WriteRune(r)
		}
	}
	return text.String()
}
