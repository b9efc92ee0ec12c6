package taskenv

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

func TestEnv(t *testing.T) {
	env := Parse([]string{"A=1", "WORD", "=x", "B=", "C=a=b", "A=2"})
	expect.Equal(t, "as parsed", env.Entries(), []string{"A=2", "B=", "C=a=b"})

	env.Unset("A", "NEVER_SET")
	expect.Equal(t, "a default for what is set to nothing", env.SetDefault("B", "x"), false)
	expect.Equal(t, "a default for what was unset", env.SetDefault("A", "3"), true)
	env.Set("C", "c")
	expect.Equal(t, "as changed", env.Entries(), []string{"B=", "C=c", "A=3"})
	expect.Equal(t, "names", env.Names(), []string{"B", "C", "A"})
}
