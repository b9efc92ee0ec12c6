package jobfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// readEnv lays variables over those of earlier layers. null unsets one, and a value
// that names its own variable extends what an earlier layer has given it.
func (s *StageDraft) readEnv(v yamlkeys.Value) {
	env, unset := map[string]string{}, map[string]bool{}
	maps.Copy(env, s.Env)
	for _, name := range s.UnsetEnv {
		unset[name] = true
	}
	for _, entry := range v.Entries() {
		name := entry.Key
		if yamlkeys.IsNull(entry.Node) {
			delete(env, name)
			unset[name] = true
			continue
		}
		text := entry.Verbatim()
		if earlier, set := env[name]; set || unset[name] {
			var err error
			text, err = job.Compose(name, text, earlier)
			entry.Fail(err)
		}
		env[name] = text
		delete(unset, name)
	}
	s.Env, s.UnsetEnv = nil, slices.Sorted(maps.Keys(unset))
	if len(env) > 0 {
		s.Env = env
	}
}

// extendEarlier returns the NAME=VALUE of an --env flag, composed with the last earlier --env of the
// same name. That lets two flags both extend PATH.
func extendEarlier(pair string, before []string) (string, error) {
	name, text, _ := strings.Cut(pair, "=")
	for _, other := range slices.Backward(before) {
		if earlier, same := strings.CutPrefix(other, name+"="); same {
			composed, err := job.Compose(name, text, earlier)
			return name + "=" + composed, err
		}
	}
	return pair, nil
}
