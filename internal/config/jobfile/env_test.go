package jobfile

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

func TestEnvInLayers(t *testing.T) {
	const file = `
command: [a]
env: {PATH: "/top:$PATH", LIBS: null, GONE: top, FLAGS: -a, TEXT: $$TEXT}
require: {rack: r1, zone: z}
stages:
  - env: {PATH: "/stage:$PATH", LIBS: "/lib:$LIBS", GONE: ~, FLAGS: $FLAGS -b, TEXT: $TEXT!, NEVER: null}
    require: {rack: null}
`
	stage := mustLoadJob(t, file, "--env", "PATH=${PATH}:/flag", "--env", "WORD=null").Stages[0]
	expect.Equal(t, "env", stage.Env, map[string]string{
		"PATH": "/stage:/top:${PATH}:/flag", "LIBS": "/lib", "FLAGS": "-a -b", "TEXT": "$$TEXT!", "WORD": "null",
	})
	expect.Equal(t, "unset", stage.UnsetEnv, []string{"GONE", "NEVER"})
	expect.Equal(t, "require", stage.Require, map[string]string{"zone": "z"})
}

func TestEnvFlagExtendsAnEarlierOne(t *testing.T) {
	spec, err := loadJobWith("", "", "--env", "PATH=/a:$PATH", "--env", "A=1", "--env", "PATH=/b:$PATH", "--env", "A=2", "--env", "PATH=$PATH:/c", "a")
	expect.OK(t, err)
	expect.Equal(t, "env", spec.Stages[0].Env, map[string]string{"PATH": "/b:/a:${PATH}:/c", "A": "2"})
}
