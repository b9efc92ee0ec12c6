package sheet

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// describe returns the header and the rows, with | between cells.
func describe(text string, expected ...string) []string {
	s := New([]byte(text), func(name string) bool { return slices.Contains(expected, name) })
	lines := []string{strings.Join(s.Header, "|")}
	for row, err := range s.Rows() {
		if err != nil {
			lines = append(lines, fmt.Sprintf("%d: %v", row.Line, err))
		} else {
			lines = append(lines, strings.Join(row.Cells, "|"))
		}
	}
	return lines
}

var savedForms = map[string]string{
	"clean":          "lr,flag,dims\n0.1,,\"64,64\"\n0.2,x,8\n",
	"CRLF":           "lr,flag,dims\r\n0.1,,\"64,64\"\r\n0.2,x,8",
	"CR":             "lr,flag,dims\r0.1,,\"64,64\"\r0.2,x,8\r",
	"semicolons":     "lr;flag;dims\n0.1;;64,64\n0.2;x;8\n",
	"tabs":           "lr\tflag\tdims\n0.1\t\t64,64\n0.2\tx\t8\n",
	"declared":       "sep=|\r\nlr|flag|dims\r\n0.1||64,64\r\n0.2|x|8\r\n",
	"declared comma": "sep=,\nlr,flag,dims\n0.1,,\"64,64\"\n0.2,x,8\n",
	"all quoted":     "\"lr\";\"flag\";\"dims\"\n\"0.1\";\"\";\"64,64\"\n\"0.2\";\"x\";\"8\"\n",
	"typed":          "lr , flag , dims\n0.1 , , \"64,64\"\n 0.2, x, 8 \n",
	"empty rows":     "\n,,\nlr,flag,dims\n \n0.1,,\"64,64\"\n,,\n0.2,x,8\n,,,,\n",
	"empty columns":  "lr,flag,dims,,\n0.1,,\"64,64\",,\n0.2,x,8\n",
	"titles":         "\"Best\" runs\nMarch,,\n\nlr,flag,dims\n0.1,,\"64,64\"\n0.2,x,8\n",
	"title's comma":  "Runs, March\nlr;flag;dims\n0.1;;64,64\n0.2;x;8\n",
	"joined":         "lr,flag,dims\n0.1,,\"64,64\"\nlr,flag,dims\n0.2,x,8\n",
}

func TestEverySavedFormGivesTheSameTable(t *testing.T) {
	want := []string{"lr|flag|dims", "0.1||64,64", "0.2|x|8"}
	for name, text := range savedForms {
		expect.Equal(t, name, describe(text), want)
		expect.Equal(t, name+", with a name expected", describe(text, "lr"), want)
	}
}

func TestAnExpectedNameSettlesWhatShapeCannot(t *testing.T) {
	for text, want := range map[string][]string{
		"runs\nlr\n0.1\n":            {"lr", "0.1"},
		"owner,u1\nlr,seed\n0.1,1\n": {"lr|seed", "0.1|1"},
		"lr\nlr,seed\n0.1,1\n":       {"lr|seed", "0.1|1"},
		"lr\na;b\nc;d\n":             {"lr", "a;b", "c;d"},
	} {
		expect.Equal(t, text, describe(text, "lr"), want)
	}
}

func TestMistakesNameTheirLines(t *testing.T) {
	expect.Equal(t, "rows", describe("title\na,b\n1\n\"two\nlines\",2\n1,2,3\n\"open,2\n3,4\n"), []string{
		"a|b", "3: the row has 1 fields, and the header on line 2 has 2", "two\nlines|2", "6: the row has 3 fields, and the header on line 2 has 2",
		`7: extraneous or missing " in quoted-field: put the whole cell in quotes, and write "" for a quote within it`,
	})
	expect.Equal(t, "nothing", describe(";;\n\n"), []string{""})
}

func FuzzRowsFitTheHeader(f *testing.F) {
	for _, text := range savedForms {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := New([]byte(text), func(name string) bool { return name == "lr" })
		last := s.Line
		for row, err := range s.Rows() {
			if row.Line <= last || err == nil && len(row.Cells) != len(s.Header) {
				t.Fatalf("below %q on line %d comes %+v", s.Header, last, row)
			}
			last = row.Line
		}
	})
}

func FuzzWhatIsWrittenIsRead(f *testing.F) {
	f.Add("a;b", "say \"x\",\n\ty")
	f.Fuzz(func(t *testing.T, first, second string) {
		if strings.Contains(first+second, "\r") || strings.Contains(first+second, "lr") {
			t.Skip("CRLF is read as LF, and a line may pass for the header")
		}
		for _, separator := range ",;\t" {
			var text bytes.Buffer
			writer := csv.NewWriter(&text)
			writer.Comma = separator
			expect.OK(t, writer.WriteAll([][]string{{"lr", "a", "b"}, {"1", first, second}}))
			expect.Equal(t, text.String(), describe(text.String(), "lr"), []string{"lr|a|b", "1|" + strings.TrimSpace(first) + "|" + strings.TrimSpace(second)})
		}
	})
}
