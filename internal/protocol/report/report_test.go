package report

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" \ 日本`:    `plain "é" \ 日本`,
		"\x1b[2J\r\n\t\x00": `\x1b[2J\r\n\t\x00`,
		"\u009b\u202e\xff":  `\u009b\u202e\xff`,
	} {
		if got := Text(text); got != want {
			t.Errorf("Text(%q) = %s, want %s", text, got, want)
		}
	}
	if got, want := Lines("a\x07\nb"), "a\\a\nb"; got != want {
		t.Errorf("Lines gave %q, want %q", got, want)
	}
}

func TestTable(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out, "NAME", "STATE", "NOTE")
	table.Row("日本語", "ok", "")
	table.Row("a\tb", "running", "late")
	want := "NAME    STATE    NOTE\n日本語  ok\na\\tb    running  late\n"
	if err := table.Flush(); err != nil || out.String() != want {
		t.Errorf("got %v and\n%swant\n%s", err, &out, want)
	}
}

func TestDuration(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0s", 12345 * time.Microsecond: "12ms", 1540 * time.Millisecond: "1.5s", 200400 * time.Millisecond: "3m20s",
		3*time.Hour + 100*time.Second: "3h2m", 53*time.Hour + time.Minute: "2d5h",
	} {
		if got := Duration(d); got != want {
			t.Errorf("Duration(%v) = %s, want %s", d, got, want)
		}
	}
}

func TestAttempt(t *testing.T) {
	devices := Devices{
		{Name: "fpga", Address: "f1", Amount: resource.One / 3},
		{Name: "gpu", Address: "0", Amount: resource.One}, {Name: "gpu", Address: "1", Amount: resource.One},
	}
	if got, want := devices.String(), "fpga f1 (0.333333333), gpu 0,1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	got, err := json.Marshal([]Attempt[job.ID]{
		{Job: 1, Stage: "main", Attempt: 1, Node: "n", Outcome: job.OutcomeRunning},
		{Job: 2, Devices: devices, ExitCode: new(0)},
	})
	want := `[{"job":1,"stage":"main","task":0,"attempt":1,"node":"n","devices":{},"outcome":"running","exit_code":null},` +
		`{"job":2,"stage":"","task":0,"attempt":0,"node":"","devices":{"fpga":{"f1":0.333333333},"gpu":{"0":1,"1":1}},"outcome":"","exit_code":0}]`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestCellsStayText(t *testing.T) {
	for text, want := range map[string]string{
		"ada": "ada", "root.a-1": "root.a-1", "mark": "mark", "émile": "émile", "": "",
		"=1+1": "'=1+1", "+a": "'+a", "-a": "'-a", "@sum(a1)": "'@sum(a1)", "(1)": "'(1)", "＝1": "'＝1", "'a": "''a",
		"007": "'007", "1e5": "'1e5", "1-2": "'1-2", ".5": "'.5", "True": "'True", "sept2": "'sept2", "March-1": "'March-1",
		"\t=1": `'\t=1`, "a\r=1": `a\r=1`, "a;=1": `a\x3b=1`,
	} {
		if got := Cell(text); got != want {
			t.Errorf("Cell(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestNumbersInNamesCompareByValue(t *testing.T) {
	sorted := []string{"", "a", "a-1", "a0", "a01", "a1", "a01b", "a2", "a10", "a99999999999999999999", "ab", "r2-n9", "r2-n10", "r10-n1"}
	for i, a := range sorted {
		for j, b := range sorted {
			if got := CompareNames(a, b); min(max(i-j, -1), 1) != got {
				t.Errorf("comparing %q with %q gives %d", a, b, got)
			}
		}
	}
}
