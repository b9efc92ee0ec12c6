package yarn

import (
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// maxSubstitutions is Hadoop's bound on the steps that one value takes to expand.
const maxSubstitutions = 20

var variablePattern = lazy.Regexp(`\$\{([^${} ]+)\}`)

// expand replaces each ${name} in the scheduler's properties, left to right, up
// to the first name that is unknown.
func (c *configuration) expand(lookupEnv func(string) (string, bool)) error {
	values := make([]string, len(c.properties))
	for i, p := range c.properties {
		values[i] = p.value
		for step := 0; strings.HasPrefix(p.name, prefix); step++ {
			at := variablePattern().FindStringSubmatchIndex(values[i])
			if at == nil {
				break
			}
			name := values[i][at[2]:at[3]]
			value, known := c.variable(name, lookupEnv)
			if !known {
				c.warn(p, "${%s} is not defined", name)
				break
			}
			if step == maxSubstitutions {
				return p.errorf("its value takes more than %d substitutions, which is the limit", maxSubstitutions)
			}
			c.size += len(value)
			if c.size > MaxFileSize {
				return p.errorf("the file expands to more than the limit of %d MiB", MaxFileSize>>20)
			}
			values[i] = values[i][:at[0]] + value + values[i][at[1]:]
		}
	}
	for i, p := range c.properties {
		p.value = values[i]
	}
	return nil
}

// variable looks up another property, or env.X, env.X-default or env.X:-default.
func (c *configuration) variable(name string, lookupEnv func(string) (string, bool)) (string, bool) {
	if name, ok := strings.CutPrefix(name, "env."); ok {
		name, fallback, hasFallback := strings.Cut(name, "-")
		name, evenIfEmpty := strings.CutSuffix(name, ":")
		value, set := lookupEnv(name)
		if hasFallback && (!set || evenIfEmpty && value == "") {
			return fallback, true
		}
		return value, set
	}
	p := c.byName[name]
	if p == nil {
		return "", false
	}
	p.used = true
	return p.value, true
}
