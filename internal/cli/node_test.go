package cli

import (
	"testing"
)

func FuzzDeviceFlag(f *testing.F) {
	for _, text := range []string{"2", " GPU = 2", "fpga=f1", "gpu=0,1", "=", "gpu=a=b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var flag, again deviceFlag
		if flag.Set(text) != nil {
			return
		}
		if err := again.Set(string(flag.name) + "=" + flag.address); err != nil || again != flag || !flag.given() {
			t.Errorf("%q gives %+v, which gives %+v, %v", text, flag, again, err)
		}
	})
}
