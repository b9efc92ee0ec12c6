package kubernetes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// hangsOnce waits, the first time, in a child that holds its output open.
const hangsOnce = `[ -e "$0.hung" ] || sh -c 'touch "$0.hung"; exec sleep 600' "$0"
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "right"}}'
`

func TestAPluginThatHangsIsEndedAndRunAgain(t *testing.T) {
	s := newStandIn(t)
	plugin := filepath.Join(t.TempDir(), "login")
	s.check(os.WriteFile(plugin, []byte(hangsOnce), 0o600))
	s.writeKubeconfig(strings.Replace(s.kubeconfigText(), "token: right",
		fmt.Sprintf("exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh, args: [%q]}", plugin), 1))
	e, err := New(s.settings(), s.host("c1", "p"))
	s.check(err)
	defer e.Close()

	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for range polling() {
			if _, err := os.Stat(plugin + ".hung"); err == nil || ctx.Err() != nil {
				return
			}
		}
	}()
	_, err = e.List(ctx)
	expect.Error(t, err, "the kubeconfig gave no credentials in time")

	ctx, cancel = context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err = e.List(ctx)
	s.check(err)
}
