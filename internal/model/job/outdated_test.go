package job

import "testing"

func TestWhichLaunchesNeedACurrentWorker(t *testing.T) {
	for name, c := range map[string]struct {
		stage Stage
		want  bool
	}{
		"plain":                       {Stage{Gang: true, Env: map[string]string{"A": "$B $$A"}, Cwd: "{{job}}/{x}", Output: "{job}"}, false},
		"a variable that is unset":    {Stage{UnsetEnv: []string{"HOME"}}, true},
		"a variable that is extended": {Stage{Env: map[string]string{"PATH": "/mine:$PATH"}}, true},
		"a cwd that is made":          {Stage{Cwd: "runs/{job}"}, true},
	} {
		if got := c.stage.NeedsCurrentWorker(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
