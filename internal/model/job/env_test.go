package job

import (
	"slices"
	"strings"
	"testing"
)

// extensions has what a value makes of P=old, and of a P that is not set.
var extensions = map[string][2]string{
	"/a:$P":             {"/a:old", "/a"},
	"${P}:/a":           {"old:/a", "/a"},
	"/a:$P:/b":          {"/a:old:/b", "/a:/b"},
	"$P -x":             {"old -x", " -x"},
	"$PATH $P_ ${PP} $": {"$PATH $P_ ${PP} $", "$PATH $P_ ${PP} $"},
	"$$P $${P} $$Q":     {"$P ${P} $$Q", "$P ${P} $$Q"},
}

func TestAValueThatNamesItsVariableExtendsIt(t *testing.T) {
	for value, want := range extensions {
		for i, former := range []string{"old", ""} {
			if got, err := Extend(SplitAtSelf("P", value), former); got != want[i] || err != nil {
				t.Errorf("%s over %q: got %q, %v; want %q", value, former, got, err, want[i])
			}
		}
	}
	if _, err := Extend(SplitAtSelf("P", strings.Repeat("$P", 2000)), strings.Repeat("x", 2000)); err == nil {
		t.Error("a value grew past the limit of the environment")
	}
}

func FuzzEscapeSelf(f *testing.F) {
	for value := range extensions {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := SplitAtSelf("P", EscapeSelf("P", text)); !slices.Equal(got, []string{text}) {
			t.Errorf("%q came back as %q", text, got)
		}
	})
}
