package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
)

// keySet is the keys that one kind of mapping may have. Letter case, - and _ do
// not matter in them.
type keySet struct {
	names   []string
	byFold  map[string]string
	refusal map[string]string // by folded key: why it does not belong
}

func newKeySet(names ...string) keySet { return keySet{}.with(names...) }

// with returns k and more keys.
func (k keySet) with(names ...string) keySet {
	k.names = slices.Concat(k.names, names)
	k.byFold = map[string]string{}
	for _, name := range k.names {
		k.byFold[foldKey(name)] = name
	}
	return k
}

// refusing returns k with a message for keys that are no misspellings but do
// not belong. The reason follows the key in a sentence.
func (k keySet) refusing(reason string, names ...string) keySet {
	refusal := map[string]string{}
	maps.Copy(refusal, k.refusal)
	for _, name := range names {
		refusal[foldKey(name)] = reason
	}
	k.refusal = refusal
	return k
}

var keySeparators = strings.NewReplacer("-", "", "_", "", " ", "")

func foldKey(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

// fields are the values of a mapping with known keys, in order, each under the
// key's proper spelling.
type fields []value

// get returns the last value with the given key.
func (f fields) get(key string) (value, bool) {
	for _, field := range slices.Backward(f) {
		if field.key == key {
			return field, true
		}
	}
	return value{}, false
}

func (f fields) has(key string) bool {
	_, ok := f.get(key)
	return ok
}

// fields returns those values of a mapping whose keys are in keys, and records
// a mistake for each other. A key that is null, as programs write JSON, is absent,
// but cwd: ~ is the user's home.
func (v value) fields(keys keySet) fields {
	entries := v.entriesBy(foldKey)
	known := entries[:0]
	for _, entry := range entries {
		name, ok := keys.byFold[foldKey(entry.key)]
		switch {
		case !ok && !v.holdsAnchors(entry):
			entry.refuseKey(keys)
		case ok && (!isNull(entry.node) || name == "cwd" && entry.node.Value == "~"):
			entry.key = name
			known = append(known, entry)
		}
	}
	return known
}

// synonyms are other tools' words for allot's keys, folded. They are too far from
// them to be found as misspellings.
var synonyms = map[string]string{
	"cmd": "command", "args": "command", "run": "command", "script": "command",
	"retry": "retries", "maxretries": "retries", "timelimit": "time", "maxfails": "max_failures",
	"dependson": "after", "needs": "after", "environment": "env",
	"dir": "cwd", "workdir": "cwd", "workingdir": "cwd", "replicas": "tasks", "ntasks": "tasks",
}

func (v value) refuseKey(keys keySet) {
	if reason, ok := keys.refusal[foldKey(v.key)]; ok {
		v.failf("%s %s", v.key, reason)
	} else if meant := synonyms[foldKey(v.key)]; slices.Contains(keys.names, meant) {
		v.failf("unknown key %q%s", v.key, suggest.Question(meant))
	} else if hint := suggest.Hint(v.key, keys.names); hint != "" {
		v.failf("unknown key %q%s", v.key, hint)
	} else if slices.Equal(v.src.listed, keys.names) {
		v.failf("unknown key %q", v.key)
	} else {
		v.src.listed = keys.names
		v.failf("unknown key %q: the keys here are %s", v.key, strings.Join(keys.names, ", "))
	}
}

// holdsAnchors reports whether an entry with an unknown key is there only for
// aliases to refer to.
func (v value) holdsAnchors(entry value) bool {
	return v.node == v.src.root && (v.src.aliased[entry.node] || strings.HasPrefix(entry.key, "x-"))
}
