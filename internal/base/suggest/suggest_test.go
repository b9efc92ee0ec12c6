package suggest

import "testing"

func TestClosest(t *testing.T) {
	known := []string{"capacity", "maximum-capacity", "gpu", "a", "limit", "limits"}
	for word, want := range map[string]string{
		"capactiy": "capacity", "maximum-capactiy": "maximum-capacity", "GPU": "gpu", "gpuu": "gpu", "gup": "gpu",
		"limitz": "limit", "A": "a", "b": "", "priority": "", "": "",
	} {
		if got := Closest(word, known); got != want {
			t.Errorf("Closest(%q) = %q, want %q", word, got, want)
		}
	}
}
