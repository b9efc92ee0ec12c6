//go:build integration

package images

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

func TestSlurmsCommandsTakeThePyxisOptions(t *testing.T) {
	eachWorker(t, func(t *testing.T, l *lab, start func() *harness.Process) {
		start()
		l.Timed(l.Program("chmod", "-R", "a+rX", "docker")) // an srun in a job reads the login as the job's user
		user, image := l.loggedIn("nobody").WithEnv("OF_HOST=1", "FROM_IMAGE=no"), strings.Replace(l.image, "/", "#", 1)
		user.WantOutput("/app 1 yes\n", "srun", "--container-image", image, "sh", "-c", "echo $(pwd) $OF_HOST $FROM_IMAGE")

		// A step names an image that its allocation does not, and its tasks on a node share one container.
		l.Write("steps.sh", fmt.Sprintf(`#!/bin/sh -e
#SBATCH --ntasks=2 --output=public/steps.out
test ! -e /app/old
srun -l --container-image '%s' --container-mounts %s:/out --container-workdir /out sh -ec '
	touch /tmp/$SLURM_PROCID; until [ -e /tmp/0 -a -e /tmp/1 ]; do sleep 0.05; done; echo $(cat /app/version) $FROM_IMAGE >step-$SLURM_PROCID'
`, image, l.Path("public")))
		if user.Command("sbatch", "--wait", "steps.sh").Run() != nil {
			t.Fatalf("the script failed: %s", l.Read("public/steps.out"))
		}
		expect.Equal(t, "what the tasks wrote", l.Read("public/step-0")+l.Read("public/step-1"), "1 yes\n1 yes\n")

		// The script itself runs in the image, and so do its steps.
		expect.OK(t, os.Remove(l.Path("public/steps.out")))
		user.Allot("sbatch", "--wait", "--container-image", image, "--output=public/steps.out", "--wrap", "echo shared >/tmp/own; srun sh -c 'pwd; cat /tmp/own'")
		expect.Equal(t, "the script's output", l.Read("public/steps.out"), "/app\nshared\n")
	})
}
