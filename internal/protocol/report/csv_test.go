package report

import "testing"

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
