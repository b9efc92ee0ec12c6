package queue

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// vectorTexts holds what each text is read as, or a part of its error.
var vectorTexts = map[string]string{
	"50": "50%", " 12.5 % ": "12.5%", "6W": "6w",
	"[memory-mb=1024, vcores=50%, yarn.io/gpu=6w]": "[cpus=50%, memory=1Gi, gpu=6w]",
	"[ GPUs = 1/2,\n Memory=1.5gb, fpga=2, ]":      "[memory=1536Mi, fpga=2, gpu=0.5]",

	"": "not a capacity", "-1": "not a capacity", "10Gi": "not a capacity", "gpu=4": "not a capacity", "[gpu=4": "not a capacity",
	"[]": "names no resource", "[gpu-4]": "not a resource and its amount", "[gpu=4Gi]": `gpu: "4Gi" is not an amount`,
	"[memory=4x]": "not a size", "[gpu=]": "not an amount", "[cpu=1, vcores=2]": "cpus is named twice", "[*=1]": "not a name",
}

func TestParseVector(t *testing.T) {
	for text, want := range vectorTexts {
		v, err := ParseVector(text)
		if err == nil && v.String() != want || err != nil && !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("ParseVector(%q) = %s, %v, want %s", text, v, err, want)
		}
	}
}

func FuzzParseVector(f *testing.F) {
	for text := range vectorTexts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := ParseVector(text)
		if err != nil {
			return
		}
		again, err := ParseVector(v.String())
		if diff := cmp.Diff(v, again); diff != "" {
			t.Errorf("%q is printed as %s, which reads differently: %v\n%s", text, v, err, diff)
		}
	})
}
