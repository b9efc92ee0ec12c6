// Package hostlist reads and writes Slurm's short form for lists of hosts: gpu[01-03,07],login.
package hostlist

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

const (
	// MaxHosts is the most names that a list may stand for.
	MaxHosts = 65_536
	maxName  = 255
)

var errTooMany = fmt.Errorf("it has more than the limit of %d hosts", MaxHosts)

// Compress returns the short form of names, and keeps their order.
func Compress(names []string) string {
	var items []string
	for len(names) > 0 {
		prefix, digits := split(names[0])
		numbers := []string{digits}
		for _, name := range names[1:] {
			otherPrefix, otherDigits := split(name)
			if digits == "" || otherDigits == "" || otherPrefix != prefix {
				break
			}
			numbers = append(numbers, otherDigits)
		}
		if len(numbers) == 1 {
			items = append(items, names[0])
		} else {
			items = append(items, prefix+"["+ranges(numbers)+"]")
		}
		names = names[len(numbers):]
	}
	return strings.Join(items, ",")
}

// split cuts the number off the end of a name. One that is too long to count with stays in the prefix.
func split(name string) (prefix, digits string) {
	prefix = strings.TrimRight(name, "0123456789")
	if _, err := parseNumber(name[len(prefix):]); err != nil {
		return name, ""
	}
	return prefix, name[len(prefix):]
}

// ranges joins numbers, with FIRST-LAST for each run of them.
func ranges(numbers []string) string {
	var parts []string
	for len(numbers) > 0 {
		first, _ := parseNumber(numbers[0]) // split has checked it
		length := 1
		for length < len(numbers) && numbers[length] == pad(first+int64(length), len(numbers[0])) {
			length++
		}
		if length == 1 {
			parts = append(parts, numbers[0])
		} else {
			parts = append(parts, numbers[0]+"-"+numbers[length-1])
		}
		numbers = numbers[length:]
	}
	return strings.Join(parts, ",")
}

func pad(number int64, width int) string { return fmt.Sprintf("%0*d", width, number) }

func parseNumber(digits string) (int64, error) {
	number, err := strconv.ParseUint(digits, 10, 62)
	return int64(number), err
}

// Expand returns the names that a list stands for. Commas or white space part its items.
func Expand(list string) ([]string, error) {
	var names []string
	bracketed := false
	items := strings.FieldsFuncSeq(list, func(r rune) bool {
		bracketed = r == '[' || bracketed && r != ']'
		return !bracketed && (r == ',' || unicode.IsSpace(r))
	})
	for item := range items {
		more, err := expandItem(item, MaxHosts-len(names))
		if err != nil {
			return nil, fmt.Errorf("%.100q is not a list of hosts: %w", list, err)
		}
		names = append(names, more...)
	}
	return names, nil
}

// expandItem expands each pair of brackets in an item, such as rack[1-2]n[1-4], to at most room names.
func expandItem(item string, room int) ([]string, error) {
	names := []string{""}
	for item != "" {
		text, rest, opened := strings.Cut(item, "[")
		inside, rest, closed := strings.Cut(rest, "]")
		if opened != closed || strings.Contains(text, "]") {
			return nil, errors.New("its brackets do not match")
		}
		numbers := []string{""}
		if opened {
			var err error
			numbers, err = expandRanges(inside)
			if err != nil {
				return nil, err
			}
		}
		if len(numbers) > room/len(names) {
			return nil, errTooMany
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				if len(name)+len(text)+len(number) > maxName {
					return nil, fmt.Errorf("a name is longer than %d bytes", maxName)
				}
				longer = append(longer, name+text+number)
			}
		}
		names, item = longer, rest
	}
	return names, nil
}

func expandRanges(text string) (numbers []string, _ error) {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, firstErr := parseNumber(from)
		last, lastErr := parseNumber(to)
		switch {
		case firstErr != nil || lastErr != nil || last < first || len(from) > maxName:
			return nil, fmt.Errorf("%.20q is not a number, or a range such as 1-4", part)
		case last-first >= int64(MaxHosts-len(numbers)):
			return nil, errTooMany
		}
		for number := first; number <= last; number++ {
			numbers = append(numbers, pad(number, len(from)))
		}
	}
	return numbers, nil
}
