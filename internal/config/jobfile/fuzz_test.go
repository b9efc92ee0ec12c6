package jobfile

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
)

func FuzzJobFile(f *testing.F) {
	f.Add(everyKey)
	f.Add(layered)
	for _, c := range jobMistakes {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		yamltest.SkipIfItNamesAFile(t, text)
		spec, err := (&Reader{Grammar: FileGrammar}).parse("in.yaml", []byte(text), &Flags{})
		if err != nil {
			yamltest.ExpectPlace(t, err)
		} else if spec.Validate() != nil || spec.ValidateCommands() != nil || spec.Tasks() < 1 {
			t.Errorf("accepted an invalid job: %+v", spec)
		}
	})
}

func FuzzJobFlags(f *testing.F) {
	f.Add("--gpu 1/3 --matrix lr=1,2 --env A=b --after-job last,2 --gang --time 1h -- a")
	f.Add("--array 0-9:2%3 --resource fpga=1 --require a=b --preemptible=false a")
	f.Fuzz(func(t *testing.T, args string) {
		yamltest.SkipIfItNamesAFile(t, args)
		if spec, err := loadJobWith("", "", strings.Fields(args)...); err == nil && spec.Validate() != nil {
			t.Errorf("accepted an invalid job: %+v", spec)
		}
	})
}
