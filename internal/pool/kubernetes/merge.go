package kubernetes

import (
	"bytes"
	"encoding/json"
	"slices"
)

type object = map[string]json.RawMessage

// mergeKeys names, for each list that allot itself writes, the field that tells its items apart.
var mergeKeys = map[string]string{
	"containers": "name", "initContainers": "name", "volumes": "name", "env": "name", "volumeMounts": "mountPath",
}

// alternatives are the lists in which each item names exactly one of several kinds of source. Merging
// two such items could name two, so an item is replaced whole.
var alternatives = []string{"env", "volumes"}

// merge lays patch over base, which stands under key. Objects merge field by field,
// null removes a field, the lists in mergeKeys merge item by item, and all else is replaced.
func merge(key string, base, patch json.RawMessage) json.RawMessage {
	var (
		fields, patchFields object
		items, patchItems   []object
	)
	switch {
	case len(patch) == 0:
		return base
	case decode(base, &fields) && decode(patch, &patchFields):
		return encode(mergeFields(fields, patchFields))
	case mergeKeys[key] != "" && decode(base, &items) && decode(patch, &patchItems):
		return encode(mergeItems(key, items, patchItems))
	}
	return patch
}

func mergeFields(base, patch object) object {
	for key, value := range patch {
		if isNull(value) {
			delete(base, key)
		} else {
			base[key] = merge(key, base[key], value)
		}
	}
	return base
}

func mergeItems(key string, base, patch []object) []object {
	id := mergeKeys[key]
	for _, item := range patch {
		i := slices.IndexFunc(base, func(other object) bool { return item[id] != nil && bytes.Equal(item[id], other[id]) })
		if item[id] == nil && (key == "containers" || key == "initContainers") {
			i = 0 // a container without a name is allot's own
		}
		switch {
		case i < 0:
			base = append(base, item)
		case slices.Contains(alternatives, key):
			base[i] = item
		default:
			base[i] = mergeFields(base[i], item)
		}
	}
	return base
}

func isNull(text json.RawMessage) bool { return string(text) == "null" }

func decode[T any](text json.RawMessage, into *T) bool {
	return !isNull(text) && json.Unmarshal(text, into) == nil
}

// encode returns the JSON of one of this package's own types, which cannot fail to encode.
func encode[T any](value T) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
