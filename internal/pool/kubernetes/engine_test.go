package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/pool"
)

const (
	patience = time.Minute
	running  = `{"phase": "Running"}`
)

func is(name string, phase pool.Phase, reason string) pool.Status {
	return pool.Status{Name: name, Phase: phase, Reason: reason}
}

// awaits calls List until it gives want, each time that wake is ready.
func awaits[T any](t *testing.T, e *Engine, wake <-chan T, want ...pool.Status) {
	t.Helper()
	for deadline := time.After(patience); ; {
		got, err := e.List(t.Context())
		if err == nil && slices.Equal(got, want) {
			return
		}
		select {
		case <-wake:
		case <-deadline:
			t.Fatalf("listed %v, %v; want %v", got, err, want)
		}
	}
}

func polling() <-chan time.Time { return time.Tick(5 * time.Millisecond) }

func TestAWorkersLifeTakesOneListing(t *testing.T) {
	s := newStandIn(t)
	e := s.open("c1", "p")
	s.check(e.Start(t.Context(), worker("w")))
	if got, err := e.List(t.Context()); len(got) != 1 {
		t.Fatalf("listed %v, %v right after the start", got, err)
	}
	s.locked(func() {
		secret := s.secrets["w"]
		if owners := secret.Metadata.OwnerReferences; secret.StringData["ALLOT_TOKEN"] != token || len(owners) != 1 || owners[0].UID != "uid-w" {
			t.Errorf("the Secret lacks the token, or would outlast its pod: %+v", secret)
		}
	})
	s.setStatus("w", running)
	awaits(t, e, s.changed, is("w", pool.Running, ""))

	s.check(e.Stop(t.Context(), "w"))
	awaits(t, e, s.changed, is("w", pool.Running, "the pod was deleted"))
	s.check(e.Stop(t.Context(), "w"))
	s.remove("w")
	awaits(t, e, s.changed)
	if lists, deletes := s.count("list pods"), s.count("delete pods"); lists != 1 || deletes != 1 {
		t.Errorf("%d listings and %d deletions, want one of each", lists, deletes)
	}
	s.check(e.Stop(t.Context(), "w"))
}

func TestAWatchOutlastsTheCallThatOpenedIt(t *testing.T) {
	s := newStandIn(t)
	e, err := New(s.settings(), s.host("c1", "p"))
	s.check(err)
	defer e.Close()
	ctx, cancel := context.WithCancel(t.Context())
	_, err = e.List(ctx)
	cancel()
	s.check(err)
	s.check(e.Start(t.Context(), worker("w")))
	s.setStatus("w", running)
	awaits(t, e, s.changed, is("w", pool.Running, ""))
	if lists := s.count("list pods"); lists != 1 {
		t.Errorf("%d listings, want 1", lists)
	}
}

func TestAnEvictedPodKeepsItsReasonUntilStopped(t *testing.T) {
	s := newStandIn(t)
	e := s.open("c1", "p")
	s.check(e.Start(t.Context(), worker("w")))
	s.setStatus("w", `{"phase": "Succeeded", "conditions": [`+evicted+`]}`)
	s.remove("w")
	s.check(e.Start(t.Context(), worker("x")))
	s.setStatus("x", running)
	awaits(t, e, s.changed, is("w", pool.Ended, "EvictionByEvictionAPI: Eviction API: evicting"), is("x", pool.Running, ""))
	s.check(e.Stop(t.Context(), "w"))
	awaits(t, e, s.changed, is("x", pool.Running, ""))
}

func TestAPoolTouchesOnlyItsOwnPods(t *testing.T) {
	s := newStandIn(t)
	first := s.open("c1", "p")
	s.check(first.Start(t.Context(), worker("w")))
	first.Close()
	for _, other := range []*Engine{s.open("c2", "p"), s.open("c1", "q")} {
		expect.Error(t, other.Start(t.Context(), worker("w")), `pods "w" already exists`)
		s.check(other.Stop(t.Context(), "w"))
		awaits(t, other, polling())
	}
	awaits(t, s.open("c1", "p"), polling(), is("w", pool.Pending, ""))
}

func TestARefusedStartLeavesNothing(t *testing.T) {
	for call, test := range map[string]struct {
		message string
		deletes int
	}{
		"create pods":    {`pods "w" is forbidden: exceeded quota: gpus, requested: requests.nvidia.com/gpu=2`, 0},
		"create secrets": {`secrets "w" is forbidden: exceeded quota: objects, requested: secrets=1`, 1},
	} {
		t.Run(call, func(t *testing.T) {
			s := newStandIn(t)
			e := s.open("c1", "p")
			s.refuse(call, failure(403, metav1.StatusReasonForbidden, test.message))
			expect.Error(t, e.Start(t.Context(), worker("w")), test.message)
			s.check(e.Stop(t.Context(), "w"))
			s.locked(func() {
				if len(s.secrets) > 0 || len(s.pods) != test.deletes || s.calls["delete pods"] != test.deletes {
					t.Errorf("left %v and %v after %v", s.pods, s.secrets, s.calls)
				}
			})
		})
	}
}

func TestAPodThatWasMadeAfterAllIsStopped(t *testing.T) {
	s := newStandIn(t)
	s.refuse("watch pods", failure(403, metav1.StatusReasonForbidden, "no"))
	e := s.open("c1", "p")
	s.check(s.open("c1", "p").Start(t.Context(), worker("w")))
	s.check(e.Stop(t.Context(), "w"))
	awaits(t, e, polling(), is("w", pool.Pending, "the pod was deleted"))
}

func TestNothingIsMissedWhenAWatchEnds(t *testing.T) {
	expired := failure(410, metav1.StatusReasonExpired, "too old resource version: 1 (9)")
	for name, end := range map[string]func(*standIn){
		"expired":     func(s *standIn) { s.publish(event{Type: "ERROR", Object: encode(expired)}) },
		"timed out":   func(s *standIn) { s.publish(event{}) },
		"cut off":     func(s *standIn) { go s.CloseClientConnections() },
		"and refused": func(s *standIn) { s.refusals["watch pods"] = expired; s.publish(event{}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStandIn(t)
			e := s.open("c1", "p")
			s.check(e.Start(t.Context(), worker("w")))
			s.check(e.Start(t.Context(), worker("x")))
			s.locked(func() {
				delete(s.pods, "w") // in an event that no watch is sent
				end(s)
			})
			awaits(t, e, polling(), is("x", pool.Pending, ""))
			s.setStatus("x", running)
			awaits(t, e, polling(), is("x", pool.Running, ""))
		})
	}
}

func TestListFailsWhileItCannotTell(t *testing.T) {
	s := newStandIn(t)
	e := s.open("c1", "p")
	s.check(e.Start(t.Context(), worker("w")))
	s.refuse("list pods", failure(500, metav1.StatusReasonInternalError, "etcdserver: request timed out"))
	e.cache.close()
	_, err := e.List(t.Context())
	expect.Error(t, err, "etcdserver: request timed out")

	s.writeKubeconfig(strings.Replace(s.kubeconfigText(), "current-context: ml", "current-context: other", 1))
	s.refuse("list pods", metav1.Status{})
	awaits(t, e, polling(), is("w", pool.Pending, ""))
}

func TestAWrongKubeconfigIsExplainedAndReadAgain(t *testing.T) {
	impostor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	defer impostor.Close()
	closed := httptest.NewServer(nil)
	for name, test := range map[string]struct{ right, wrong, want string }{
		"address":    {`https://\S+`, closed.URL, "connection refused"},
		"service":    {`https://\S+`, impostor.URL, "does not answer as Kubernetes does"},
		"authority":  {`certificate-authority-data.*`, "", "x509: certificate"},
		"credential": {`token: right`, "token: wrong", "Unauthorized"},
		"plugin":     {`token: right`, "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: no-such-login}", "no-such-login not found"},
		"namespace":  {`namespace: ml`, "namespace: lm", `namespaces "lm" not found`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStandIn(t)
			if name == "address" {
				closed.Close() // only now, or the stand-in could be given its port
			}
			s.writeKubeconfig(regexp.MustCompile(test.right).ReplaceAllString(s.kubeconfigText(), test.wrong))
			e, err := New(s.settings(), s.host("c1", "p"))
			s.check(err)
			defer e.Close()
			_, err = e.List(t.Context())
			expect.Error(t, err, test.want)
			s.writeKubeconfig(s.kubeconfigText())
			_, err = e.List(t.Context())
			s.check(err)
		})
	}
}

func TestFindingTheCluster(t *testing.T) {
	s := newStandIn(t)
	namespace := func(kubeconfig, context, namespace string) (string, error) {
		settings := s.settings()
		settings.Kubeconfig, settings.Context, settings.Namespace = kubeconfig, context, namespace
		e, err := New(settings, s.host("c1", "p"))
		if err != nil {
			return "", err
		}
		return e.api.namespace, nil
	}
	missing := filepath.Join(t.TempDir(), "missing")
	t.Setenv("KUBECONFIG", missing)
	_, err := namespace("", "", "")
	expect.Error(t, err, "no cluster is named in ["+missing+"]")
	_, err = namespace(missing, "", "")
	expect.Error(t, err, "no such file")
	_, err = namespace(s.kubeconfig, "lm", "")
	expect.Error(t, err, `context "lm" does not exist`)

	t.Setenv("KUBECONFIG", missing+string(os.PathListSeparator)+s.kubeconfig)
	s.writeKubeconfig("\ufeff" + strings.ReplaceAll(s.kubeconfigText(), "\n", "\r\n"))
	for _, test := range []struct{ context, namespace, want string }{{"", "", "ml"}, {"other", "", "other"}, {"other", "given", "given"}} {
		if got, err := namespace("", test.context, test.namespace); got != test.want {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestCredentialsFromAPlugin(t *testing.T) {
	s := newStandIn(t)
	s.writeKubeconfig(strings.Replace(s.kubeconfigText(), "token: right", `exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: IfAvailable,
    command: echo, args: ['{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "right"}}']}`, 1))
	s.check(s.open("c1", "p").Start(t.Context(), worker("w")))
}

func TestCheckFindsWhatWouldRefuseAWorkerAndMakesNothing(t *testing.T) {
	s := newStandIn(t)
	e, size := s.open("c1", "p"), worker("w").Size
	s.check(e.Check(t.Context(), size))
	s.locked(func() { expect.Equal(t, "objects", len(s.pods)+len(s.secrets), 0) })
	for _, kind := range []string{"secrets", "pods"} {
		s.refuse("create "+kind, failure(403, metav1.StatusReasonForbidden, kind+" is forbidden"))
		expect.Error(t, e.Check(t.Context(), size), kind+" is forbidden")
	}
}
