// Package view turns the API's messages into what commands print: structs whose JSON is documented,
// tables, and phrases. It calls no server. A view that is short and serves one command stays in that
// command's file.
package view

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// Brief rounds an amount down to thousandths, for a table.
func Brief(amount resource.Amount) string {
	amount += resource.One / 100_000 // so that three thirds, each rounded down, make 1
	return (amount - amount%(resource.One/1000)).String()
}

// BriefMemory rounds a large size down to a tenth of a GiB, for a table.
func BriefMemory(size resource.MiB) string {
	if size < 1024 {
		return size.String()
	}
	return strconv.FormatFloat(float64(size*10/1024)/10, 'f', -1, 64) + "Gi"
}

// measuredMemory returns a size in a few digits, or a dash for one that was not measured.
func measuredMemory(size resource.MiB) string {
	switch {
	case size == 0:
		return "-"
	case size < 10<<10 || size%1024 == 0:
		return size.String()
	}
	return fmt.Sprintf("%.1fGi", float64(size)/1024)
}

// AmountOf returns the exact amount that a floating-point number of the API stands for.
func AmountOf(number float64) resource.Amount {
	return resource.Amount(math.Round(number * float64(resource.One)))
}

func jsonResourceName(name resource.Name) string {
	if name == resource.Memory {
		return "memory_mib"
	}
	return string(name)
}

// Map returns the result of f for each item. The slice is never nil, so that JSON shows an empty one as
// [].
func Map[From, To any](items []From, f func(From) To) []To {
	results := make([]To, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

// Shorten cuts text to at most the given number of characters, ending it with "..." if it was longer.
func Shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}

// Because appends a note to a sentence, unless it is empty or says nothing new.
func Because(sentence, note string) string {
	if strings.Contains(sentence, strings.TrimPrefix(note, "it ")) {
		return sentence
	}
	if by, found := strings.CutPrefix(note, job.CancelledBy); found && strings.HasSuffix(sentence, " cancelled") {
		return sentence + " by " + report.Text(by)
	}
	return sentence + ": " + report.Text(note)
}

// BelowRoot returns a queue's path as users type it.
func BelowRoot(path string) string { return strings.TrimPrefix(path, queue.RootName+".") }

// JobList returns jobs' ids with commas between them.
func JobList(ids []int64) string {
	return strings.Join(Map(ids, func(id int64) string { return strconv.FormatInt(id, 10) }), ",")
}

// ShellCommand returns a command as one would type it, with quotes around the arguments that need them.
func ShellCommand(command []string) string {
	return strings.Join(Map(command, shellWord), " ")
}

var plainWord = lazy.Regexp(`^[\pL\pN_@%+=:,./{}-]+$`)

func shellWord(word string) string {
	if plainWord().MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
