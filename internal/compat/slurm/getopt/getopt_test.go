package getopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// trace returns what a command line sets, followed by its operands, or else the error.
func trace(line string, anywhere bool) string {
	var set []string
	var table Table
	for _, names := range []string{"nodes|N=", "ntasks|tasks|n=", "ntasks-per-node=", "label|l", "kill|K?"} {
		option := Option{Names: names}
		option.Set = func(value string) error { set = append(set, option.Name()+"="+value); return nil }
		table = append(table, option)
	}
	operands, err := table.parse(strings.Fields(line), anywhere)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(set, operands)
}

func TestRules(t *testing.T) {
	for line, want := range map[string]string{
		"-N2 -n 3 --nodes=4 --nodes 5": "[nodes=2 ntasks=3 nodes=4 nodes=5] []",
		"-lN2 -ln 3":                   "[label= nodes=2 label= ntasks=3] []",
		"--nod=1 --ntasks=2 --ta 3":    "[nodes=1 ntasks=2 ntasks=3] []",
		"-K1 --kill=0 -K 1":            "[kill=1 kill=0 kill=] [1]",
		"-N -l":                        "[nodes=-l] []",
		"-l prog -N2":                  "[label=] [prog -N2]",
		"-l -- -N2":                    "[label=] [-N2]",
		"- -l":                         "[] [- -l]",
		"--nta=1":                      "option '--nta' is ambiguous; possibilities: '--ntasks' '--ntasks-per-node'",
		"--ndoes=1":                    `unrecognized option '--ndoes': did you mean "nodes"?`,
		"--label=1":                    "option '--label' doesn't allow an argument",
		"--nodes":                      "option '--nodes' requires an argument",
		"-lN":                          "option requires an argument -- 'N'",
		"-z":                           `invalid option -- "z"`,
	} {
		expect.Equal(t, line, trace(line, false), want)
	}
	expect.Equal(t, "options after operands", trace("7 -l 8 --nodes 2", true), "[label= nodes=2] [7 8]")
}

func FuzzParse(f *testing.F) {
	f.Add("-lN2 --ta=3 x -- --=")
	f.Fuzz(func(t *testing.T, line string) {
		if got, want := trace("-- "+line, true), fmt.Sprint([]string{}, strings.Fields(line)); got != want {
			t.Errorf("after --, got %s, want %s", got, want)
		}
		trace(line, true)
	})
}
