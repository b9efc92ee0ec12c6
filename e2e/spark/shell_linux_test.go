package spark

import (
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

func TestAShellOutlivesCtrlCAndItsClient(t *testing.T) {
	s := newSparkSandbox(t, `PS1='spark> ' exec sh -i +m`)
	screen := s.StartOnScreen("pyspark").Expect("spark> ")
	master := awaitSpark(s, "Master-0-1")
	awaitSpark(s, "Worker-2-1")
	screen.Press(`sh -c 'echo $((6*7)); exec sleep 1000'` + "\r").Expect("42").Press("\x03").Expect("spark> ")
	screen.Press("kept=$((5*5))\r").Expect("spark> ").Press("~.").Ends(0)

	screen = s.StartOnScreen("attach", "1").Expect("spark> ").Press("echo $kept$kept\r").Expect("2525")
	if !harness.Alive(master.Pid) || strings.Contains(screen.String(), "from an executor") {
		t.Errorf("the master has gone, or an executor's output is on the terminal:\n%s", screen)
	}
	screen.Press("exit 7\r").Ends(7)
	assertNoSparkIsLeft(s)
}

func TestAShellReadsAPipe(t *testing.T) {
	s := newSparkSandbox(t, "tr a-z A-Z")
	shell := s.StartWithInput(strings.NewReader("count\n"), "pyspark").Exits(0)
	expect.Equal(t, "stdout", shell.Stdout(), "COUNT\n")
}
