package doctor

import (
	"errors"
	"strings"
	"testing"
)

func TestEachBarToImagesHasItsStep(t *testing.T) {
	for want, facts := range map[string]imageFacts{
		"user.max_user_namespaces=65536":     {trial: errors.New("no space left"), settings: map[string]string{namespaceLimit: "0"}},
		"kernel.unprivileged_userns_clone=1": {trial: errors.New("not permitted"), settings: map[string]string{debianSwitch: "0"}},
		`profile allot "/usr/bin/allot"`:     {trial: errors.New("denied"), settings: map[string]string{appArmorSetting: "1"}, binary: "/usr/bin/allot"},
		"--image-cache":                      {trial: errors.New("mounting an overlay: invalid argument")},
		"Linux 5.12":                         {trial: errors.New("function not implemented")},
	} {
		if got := facts.judge(); got.Status != Warn || !strings.Contains(got.Fix, want) {
			t.Errorf("want a step with %q: %+v", want, got)
		}
	}
}
