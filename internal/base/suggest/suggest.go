// Package suggest finds the word that a misspelt one was meant to be.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxLength bounds the words that are compared, since that takes quadratic time.
const maxLength = 256

// Closest returns the known word that is nearest to word, in any letter case, and the first of them if
// several are. It returns "" if none is near enough for word to be a typing mistake.
func Closest(word string, known []string) string {
	word = strings.ToLower(word)
	best, within := "", min(3, (len(word)+2)/3)
	for _, candidate := range known {
		if len(word) > maxLength || len(candidate) > len(word)+within || len(word) > len(candidate)+within {
			continue
		}
		if distance := editDistance(word, strings.ToLower(candidate)); distance <= within && distance < len(word) {
			best, within = candidate, distance-1
		}
	}
	return best
}

// editDistance counts the edits between two words. Swapping two letters counts as one edit.
func editDistance(a, b string) int {
	sorted := func(word string) []byte { return slices.Sorted(slices.Values([]byte(word))) }
	distance := levenshtein.ComputeDistance(a, b)
	if distance == 2 && slices.Equal(sorted(a), sorted(b)) {
		return 1
	}
	return distance
}

// Hint returns `: did you mean "WORD"?`, to end a message, or "".
func Hint(word string, known []string) string {
	if best := Closest(word, known); best != "" {
		return Question(best)
	}
	return ""
}

// Question returns the hint for a word that is known to be the one meant.
func Question(meant string) string { return fmt.Sprintf(": did you mean %q?", meant) }
