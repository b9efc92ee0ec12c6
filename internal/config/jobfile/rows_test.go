package jobfile

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
	"github.com/allot/allot/internal/model/job"
)

func loadRows(text string) (*job.Spec, error) {
	return loadJobWith("", text, "--each-row", "-", "a", "{lr}", "{batch_size}")
}

var savedRows = map[string]string{
	"clean":   "lr,batch_size,note\n0.10,8,\n1e-3,16,\"a, b\"\n",
	"Excel":   "\ufeffsep=;\r\nSweep;;\r\nLR;Batch Size;note\r\n0.10;8;\r\n;;\r\n1e-3;16;a, b\r\n",
	"UTF-16":  "\xff\xfe" + strings.Join(strings.Split("lr\tbatch-size\tnote\r\n0.10\t8\t\r\n1e-3\t16\ta, b\r\n", ""), "\x00") + "\x00",
	"pandas":  ",lr,batch_size,note\n0,0.10,8,\n1,1e-3,16,\"a, b\"\n",
	"details": "owner,u1,March\nlr,batch_size,note\n0.10,8,\n1e-3,16,\"a, b\"\n",
}

func TestRowsAsSpreadsheetsSaveThem(t *testing.T) {
	for name, text := range savedRows {
		spec, err := loadRows(text)
		expect.OK(t, err)
		expect.Equal(t, name, spec.Stages[0].Sweep.Columns, []job.Axis{
			{Name: "lr", Values: []string{"0.10", "1e-3"}}, {Name: "batch_size", Values: []string{"8", "16"}}, {Name: "note", Values: []string{"", "a, b"}},
		})
	}
}

func TestMistakesInRows(t *testing.T) {
	for text, want := range map[string]string{
		"":                   "stdin has no rows",
		"lr,seed\n":          "stdin has no rows",
		"lr,seed\n0,1,2\n":   "stdin:2: the row has 3 fields, and the header on line 1 has 2",
		"lr;seed\n0,1;2\n":   "stdin:2: 0,1 may be a number with a decimal comma: write 0.1",
		"lr\ncaf\xe9\n":      `stdin:2: "caf\xe9" is not UTF-8`,
		"PK\x03\x04\x00":     "stdin is not a text file",
		"0.1,8\n0.2,16\n":    `"0.1" is not a name`,
		"lr,loss (%)\na,b\n": `"loss_(%)" is not a name`,
		"lr,LR\n1,2\n":       "lr and lr would both set",
		"index,lr\n0,0.1\n":  "{index} is the task's own number",
	} {
		_, err := loadRows(text)
		yamltest.ExpectMistakes(t, err, "--each-row: "+want)
	}
	_, err := loadJobWith("-", "command: [a]\neach_row:\n- {a: 1, b: 2}\n- {a: 1}\n- {a: 1, c: 2}\n")
	yamltest.ExpectMistakes(t, err, "stdin:4: each_row: this row has fewer", "stdin:5: each_row: the first row has no c")
}

func FuzzRows(f *testing.F) {
	for _, text := range savedRows {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if spec, err := loadRows(text); err == nil && len(spec.Stages[0].Sweep.Params(spec.Tasks()-1)) == 0 {
			t.Errorf("accepted rows without values: %+v", spec)
		}
	})
}

func TestARowOfTotalsIsToldFromAValueOfThatName(t *testing.T) {
	for row, want := range map[string]bool{"Total,,96": true, ",TOTAL:,96": true, "total,0.1,96": false, "a,total,": false} {
		if got := isTotal(strings.Split(row, ",")); got != want {
			t.Errorf("%s: got %v", row, got)
		}
	}
}
