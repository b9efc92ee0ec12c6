package yamlkeys

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// Table lists the keys of one kind of mapping, each bound to the place where its value
// goes. Messages list the keys in the table's order.
type Table []Key

// Key is one row of a Table.
type Key struct {
	Name string
	Read func(Value) // nil for a key that the caller reads itself, once it knows the others
}

// Into returns a key whose value is read into *into.
func Into[T any](name string, into *T, read func(Value) T) Key {
	return Key{name, func(v Value) { *into = read(v) }}
}

// Parsed returns a key whose value is one scalar, which is parsed into *into.
func Parsed[T any](name string, into *T, parse func(string) (T, error)) Key {
	return Key{name, func(v Value) { *into = Parse(v, parse) }}
}

// Names returns the names of the table's keys.
func (t Table) Names() []string { return Each(t, func(key Key) string { return key.Name }) }

// Keys returns the set of the table's keys.
func (t Table) Keys() KeySet { return NewKeySet(t.Names()...) }

// Read reads the given fields in their order, and passes over those that t has no reader for.
func (t Table) Read(given Fields) {
	for _, field := range given {
		if i := slices.IndexFunc(t, func(key Key) bool { return key.Name == field.Key }); i >= 0 && t[i].Read != nil {
			t[i].Read(field)
		}
	}
}

// Each returns what read makes of each item, or nil if there are none.
func Each[Item, T any](items []Item, read func(Item) T) []T {
	results := slices.Grow([]T(nil), len(items))
	for _, item := range items {
		results = append(results, read(item))
	}
	return results
}

// Map returns what read makes of each entry of a mapping whose keys are the user's own. It is never nil.
func Map[T any](mapping Value, read func(Value) T) map[string]T {
	results := map[string]T{}
	for _, entry := range mapping.Entries() {
		results[entry.Key] = read(entry)
	}
	return results
}

// Choice returns a parser for the words in choices, which are in lower case and may be
// typed in any. Other text gets the message, in which %q stands for that text.
func Choice[T any](choices map[string]T, message string) func(string) (T, error) {
	return func(text string) (T, error) {
		choice, ok := choices[strings.ToLower(strings.TrimSpace(text))]
		if !ok {
			return choice, errors.New(strings.Replace(message, "%q", strconv.Quote(text), 1))
		}
		return choice, nil
	}
}

// AtLeast returns a parser like parse that refuses anything below least, with the message.
func AtLeast[T ~int64](parse func(string) (T, error), least T, message string) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := parse(text)
		if err == nil && n < least {
			return 0, errors.New(message)
		}
		return n, err
	}
}
