package job

import "slices"

// ShareEnviron returns a list like environ that uses the memory of earlier wherever the two agree. One
// user's jobs mostly have one environment, which would otherwise be the largest part of each.
func ShareEnviron(environ, earlier []string) []string {
	if len(environ) == 0 {
		return environ
	}
	if slices.Equal(environ, earlier) {
		return slices.Clip(earlier)
	}
	known := make(map[string]string, len(earlier))
	for _, variable := range earlier {
		known[variable] = variable
	}
	shared := slices.Clone(environ)
	for i, variable := range shared {
		if same, ok := known[variable]; ok {
			shared[i] = same
		}
	}
	return shared
}
