package history

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/jobfile"
)

// yamlKeys returns the keys that a struct is written with.
func yamlKeys(entry reflect.Type) (keys []string) {
	for field := range entry.Fields() {
		if key, option, _ := strings.Cut(field.Tag.Get("yaml"), ","); option == "inline" {
			keys = append(keys, yamlKeys(field.Type)...)
		} else {
			keys = append(keys, key)
		}
	}
	return keys
}

// A new key of job files fails this test until it is written to scenarios, or listed as left out.
func TestEntriesHaveTheKeysOfAJobFile(t *testing.T) {
	leftOut := []string{
		"command", "env", "clean_env", "cwd", "output", "outputs", "image", "mounts", "snapshot", "inputs_from", "notify", // these concern only the owner
		"matrix", "each_line", "each_row", "only", // written as a number of tasks
		"max_running", // written as an array's limit
		"when",        // a replay has only the work that ran, and all of it succeeds
		"no_retry_on", "requeue_on", "stall_timeout",
		"retries", "max_failures", "restart", "signal", "on_timeout", "on_disconnect", "immediate", // a replayed task runs once, to its end
	}
	for _, level := range []struct {
		entry              reflect.Type
		ofFile, ofScenario []string
	}{
		{reflect.TypeFor[jobEntry](), slices.DeleteFunc(slices.Clone(jobfile.FileGrammar.Top.Names), needsStages), []string{"id", "at", "user", "runs"}},
		{reflect.TypeFor[stageEntry](), jobfile.FileGrammar.Stage.Names, []string{"runs"}},
		{reflect.TypeFor[roleEntry](), jobfile.FileGrammar.Role.Names, []string{"runs"}},
	} {
		want := slices.DeleteFunc(slices.Concat(level.ofFile, level.ofScenario), func(key string) bool { return slices.Contains(leftOut, key) })
		got := yamlKeys(level.entry)
		slices.Sort(want)
		slices.Sort(got)
		expect.Equal(t, level.entry.Name(), got, want)
	}
}

// needsStages reports whether a key means nothing in a job of one stage.
func needsStages(key string) bool { return key == "after" }
