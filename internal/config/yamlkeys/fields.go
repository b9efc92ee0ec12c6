package yamlkeys

import (
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
)

// KeySet is the keys that one kind of mapping may have. Letter case, - and _ do
// not matter in them.
type KeySet struct {
	Names   []string
	byFold  map[string]string
	refusal map[string]string // by folded key: why it does not belong
}

// NewKeySet returns the set of the named keys.
func NewKeySet(names ...string) KeySet { return KeySet{}.With(names...) }

// With returns k and more keys.
func (k KeySet) With(names ...string) KeySet {
	k.Names = slices.Concat(k.Names, names)
	k.byFold = map[string]string{}
	for _, name := range k.Names {
		k.byFold[Fold(name)] = name
	}
	return k
}

// Refusing returns k with a message for keys that are not typos but do not belong here. The message is
// the key followed by reason.
func (k KeySet) Refusing(reason string, names ...string) KeySet {
	refusal := map[string]string{}
	maps.Copy(refusal, k.refusal)
	for _, name := range names {
		refusal[Fold(name)] = reason
	}
	k.refusal = refusal
	return k
}

var keySeparators = strings.NewReplacer("-", "", "_", "", " ", "")

// Fold returns a key in lower case and without separators, so that all its spellings compare equal.
func Fold(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

// Fields are the values of a mapping with known keys, in order, each under the
// key's proper spelling.
type Fields []Value

// Get returns the last value with the given key.
func (f Fields) Get(key string) (Value, bool) {
	for _, field := range slices.Backward(f) {
		if field.Key == key {
			return field, true
		}
	}
	return Value{}, false
}

// Has reports whether the key was given.
func (f Fields) Has(key string) bool {
	_, ok := f.Get(key)
	return ok
}

// Fields returns the values of a mapping whose keys are in keys, and records a mistake for each other
// key. A key whose value is null counts as absent, since programs that write JSON mean it so. The
// exception is cwd: ~, which is the user's home.
func (v Value) Fields(keys KeySet) Fields {
	entries := v.EntriesBy(Fold)
	known := entries[:0]
	for _, entry := range entries {
		name, ok := keys.byFold[Fold(entry.Key)]
		switch {
		case !ok && !v.holdsAnchors(entry):
			entry.refuseKey(keys)
		case ok && (!IsNull(entry.Node) || name == "cwd" && entry.Node.Value == "~"):
			entry.Key = name
			known = append(known, entry)
		}
	}
	return known
}

// synonyms maps other tools' words, folded, to allot's keys. They differ too much from the keys to be
// found as typos.
var synonyms = map[string]string{
	"cmd": "command", "args": "command", "run": "command", "script": "command",
	"retry": "retries", "maxretries": "retries", "timelimit": "time", "maxfails": "max_failures",
	"dependson": "after", "needs": "after", "environment": "env",
	"dir": "cwd", "workdir": "cwd", "workingdir": "cwd", "replicas": "tasks", "ntasks": "tasks",
}

func (v Value) refuseKey(keys KeySet) {
	if reason, ok := keys.refusal[Fold(v.Key)]; ok {
		v.Failf("%s %s", v.Key, reason)
	} else if meant := synonyms[Fold(v.Key)]; slices.Contains(keys.Names, meant) {
		v.Failf("unknown key %q%s", v.Key, suggest.Question(meant))
	} else if hint := suggest.Hint(v.Key, keys.Names); hint != "" {
		v.Failf("unknown key %q%s", v.Key, hint)
	} else if slices.Equal(v.Source.listed, keys.Names) {
		v.Failf("unknown key %q", v.Key)
	} else {
		v.Source.listed = keys.Names
		v.Failf("unknown key %q: the keys here are %s", v.Key, strings.Join(keys.Names, ", "))
	}
}

// holdsAnchors reports whether an entry with an unknown key is there only for
// aliases to refer to.
func (v Value) holdsAnchors(entry Value) bool {
	return v.Node == v.Source.root && (v.Source.aliased[entry.Node] || strings.HasPrefix(entry.Key, "x-"))
}
