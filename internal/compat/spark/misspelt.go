package spark

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
)

// Misspelt returns a warning for each key that looks meant for component's resources but has no effect.
// Other unknown keys get no warning, since a properties file serves all of Spark.
func (c Conf) Misspelt(component Component) []string {
	var warnings []string
	for _, key := range slices.Sorted(maps.Keys(c)) {
		known := knownKeysLike(key, component)
		if slices.Contains(known, key) {
			continue
		}
		switch hint := suggest.Hint(key, known); {
		case hint != "":
			warnings = append(warnings, fmt.Sprintf("the key %q is ignored%s", key, hint))
		case strings.Contains(strings.ToLower(key), string(component)+".resource"):
			warnings = append(warnings, fmt.Sprintf("the key %q is ignored: a resource's keys are %sNAME.%s and .%s",
				key, component.resourcePrefix(), amountField, scriptField))
		}
	}
	return warnings
}

// knownKeysLike returns the keys that have an effect and that key may have been meant as. It takes the
// second last word of key for the name of a resource.
func knownKeysLike(key string, component Component) []string {
	known := []string{component.ResourcesFileKey(), CoordinateKey, ResourcesDirKey}
	if words := strings.Split(key, "."); len(words) > 1 {
		request := Request{Component: component, Spelling: words[len(words)-2]}
		for _, field := range []string{amountField, scriptField, vendorField, countField, addressesField} {
			known = append(known, request.key(field))
		}
	}
	return known
}
