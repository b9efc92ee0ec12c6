package device

import (
	"strings"
	"testing"
)

func TestARemedyFitsItsFault(t *testing.T) {
	for start, r := range map[string]row{
		"once it is idle":       {recoveryField: "Drain and Reset"},
		"reboot":                {recoveryField: "Reboot"},
		"let the programs":      {recoveryField: "Drain P2P"},
		"a reset does not mend": {remapField: "Yes"},
	} {
		if got := (CardDiagnosis{Health: healthIn(r)}).Remedy(); !strings.HasPrefix(got, start) {
			t.Errorf("the remedy for %v is %q", r, got)
		}
	}
}
