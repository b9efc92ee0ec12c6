package kubernetes

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
)

// standIn is an API server with the namespace ml, which allows what deploy/rbac.yaml does.
type standIn struct {
	*testing.T
	*httptest.Server
	kubeconfig string
	changed    chan struct{}

	mu       sync.Mutex
	pods     map[string]storedPod
	secrets  map[string]manifest
	events   []event
	news     chan struct{}            // closed at the next event
	refusals map[string]metav1.Status // by call, such as "create pods"
	calls    map[string]int
}

type storedPod struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Status   json.RawMessage   `json:"status"`
}

// event is a line of a watch. One without a type ends the watch.
type event struct {
	Type   string          `json:"type"`
	Object json.RawMessage `json:"object"`
	labels labels.Set
}

func newStandIn(t *testing.T) *standIn {
	s := &standIn{
		T: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), changed: make(chan struct{}, 1),
		pods: map[string]storedPod{}, secrets: map[string]manifest{}, news: make(chan struct{}),
		refusals: map[string]metav1.Status{}, calls: map[string]int{},
	}
	t.Setenv("KUBERNETES_SERVICE_HOST", "") // the tests may themselves run in a pod
	routes := http.NewServeMux()
	routes.HandleFunc("GET /api/v1/namespaces/{namespace}/{kind}", s.serve)
	routes.HandleFunc("POST /api/v1/namespaces/{namespace}/{kind}", s.serve)
	routes.HandleFunc("DELETE /api/v1/namespaces/{namespace}/{kind}/{name}", s.serve)
	s.Server = httptest.NewUnstartedServer(routes)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	s.writeKubeconfig(s.kubeconfigText())
	return s
}

func (s *standIn) kubeconfigText() string {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	return fmt.Sprintf(`current-context: ml
clusters:
  - name: c
    cluster:
      server: %s
      certificate-authority-data: %s
users: [{name: u, user: {token: right}}]
contexts:
  - {name: ml, context: {cluster: c, user: u, namespace: ml}}
  - {name: other, context: {cluster: c, user: u, namespace: other}}
`, s.URL, base64.StdEncoding.EncodeToString(authority))
}

func (s *standIn) writeKubeconfig(text string) {
	s.check(os.WriteFile(s.kubeconfig, []byte(text), 0o600))
}

func (s *standIn) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func failure(code int32, reason metav1.StatusReason, message string) metav1.Status {
	return metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure, Code: code, Reason: reason, Message: message,
	}
}

func (s *standIn) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	call := map[string]string{"GET": "list ", "POST": "create ", "DELETE": "delete "}[r.Method] + r.PathValue("kind")
	if r.URL.Query().Has("watch") {
		call = "watch " + r.PathValue("kind")
	}
	s.mu.Lock()
	s.calls[call]++
	answer, refusal := s.answer(call, r)
	s.mu.Unlock()
	switch {
	case refusal.Code != 0:
		w.WriteHeader(int(refusal.Code))
		_, _ = w.Write(encode(refusal))
	case call == "watch pods":
		s.watch(w, r)
	default:
		_, _ = w.Write(answer)
	}
}

func (s *standIn) answer(call string, r *http.Request) (answer json.RawMessage, refusal metav1.Status) {
	var body struct {
		manifest
		Preconditions metav1.Preconditions
	}
	_ = json.NewDecoder(r.Body).Decode(&body)
	name, namespace := cmp.Or(r.PathValue("name"), body.Metadata.Name), r.PathValue("namespace")
	existing, exists := s.pods[name]
	switch {
	case r.Header.Get("Authorization") != "Bearer right":
		return nil, failure(401, metav1.StatusReasonUnauthorized, "Unauthorized")
	case s.refusals[call].Code != 0:
		return nil, s.refusals[call]
	case r.Method == "POST" && namespace != "ml":
		return nil, failure(404, metav1.StatusReasonNotFound, fmt.Sprintf("namespaces %q not found", namespace))
	case call == "watch pods", r.URL.Query().Get("dryRun") == "All":
	case call == "list pods":
		return s.list(r), refusal
	case call == "create pods" && exists:
		return nil, failure(409, metav1.StatusReasonAlreadyExists, fmt.Sprintf("pods %q already exists", name))
	case call == "create pods":
		body.Metadata.UID = types.UID("uid-" + name)
		s.record("ADDED", storedPod{body.Metadata, json.RawMessage(`{"phase": "Pending"}`)})
		return encode(s.pods[name]), refusal
	case call == "create secrets":
		s.secrets[name] = body.manifest
	case call == "delete pods" && !exists:
		return nil, failure(404, metav1.StatusReasonNotFound, fmt.Sprintf("pods %q not found", name))
	case call == "delete pods" && body.Preconditions.UID != nil && *body.Preconditions.UID != existing.Metadata.UID:
		return nil, failure(409, metav1.StatusReasonConflict, "Precondition failed")
	case call == "delete pods":
		existing.Metadata.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(time.Hour)}
		s.record("MODIFIED", existing)
	default:
		s.Errorf("the shipped role may not %s", call)
	}
	return json.RawMessage("{}"), refusal
}

func selects(r *http.Request, set labels.Set) bool {
	selector, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	return err == nil && selector.Matches(set)
}

func (s *standIn) list(r *http.Request) json.RawMessage {
	items, only := []storedPod{}, r.URL.Query().Get("fieldSelector")
	for name, p := range s.pods {
		if r.PathValue("namespace") == "ml" && selects(r, p.Metadata.Labels) && (only == "" || only == "metadata.name="+name) {
			items = append(items, p)
		}
	}
	return fmt.Appendf(nil, `{"kind": "PodList", "metadata": {"resourceVersion": "%d"}, "items": %s}`, len(s.events), encode(items))
}

func (s *standIn) watch(w http.ResponseWriter, r *http.Request) {
	next, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	for r.Context().Err() == nil {
		s.mu.Lock()
		events, news := s.events[next:], s.news
		s.mu.Unlock()
		for _, e := range events {
			next++
			if e.Type == "" {
				return
			} else if e.Type == "ERROR" || selects(r, e.labels) {
				fmt.Fprintf(w, "%s\n", encode(e))
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-news:
		case <-r.Context().Done():
		}
	}
}

func (s *standIn) publish(e event) {
	s.events = append(s.events, e)
	close(s.news)
	s.news = make(chan struct{})
}

func (s *standIn) record(kind string, p storedPod) {
	s.pods[p.Metadata.Name] = p
	if kind == "DELETED" {
		delete(s.pods, p.Metadata.Name)
	}
	s.publish(event{kind, encode(p), p.Metadata.Labels})
}

func (s *standIn) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *standIn) setStatus(name, status string) {
	s.locked(func() { s.record("MODIFIED", storedPod{s.pods[name].Metadata, json.RawMessage(status)}) })
}

// remove is the kubelet, once a pod's processes have ended.
func (s *standIn) remove(name string) { s.locked(func() { s.record("DELETED", s.pods[name]) }) }

func (s *standIn) refuse(call string, with metav1.Status) {
	s.locked(func() { s.refusals[call] = with })
}

func (s *standIn) count(call string) (n int) {
	s.locked(func() { n = s.calls[call] })
	return n
}

func (s *standIn) settings() Settings {
	return Settings{Kubeconfig: s.kubeconfig, Image: "tasks:1", AllotImage: "allot:1"}
}

func (s *standIn) host(cluster, name string) pool.Host {
	return pool.Host{Cluster: cluster, Pool: name, Log: slog.New(slog.DiscardHandler), Changed: func() {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}}
}

// open returns an engine that has listed its pods.
func (s *standIn) open(cluster, name string) *Engine {
	s.Helper()
	e, err := New(s.settings(), s.host(cluster, name))
	s.check(err)
	s.Cleanup(e.Close)
	_, err = e.List(s.Context())
	s.check(err)
	return e
}

const token = "allot1_secret"

func worker(name string) pool.Worker {
	return pool.Worker{
		Name: name, Args: []string{"worker", "--node-name", name},
		Size: pool.Size{CPUs: resource.Whole(4), Memory: 8192, Devices: []pool.Devices{{Name: resource.GPU, Count: 2}}},
		Env:  map[string]string{"ALLOT_TOKEN": token},
	}
}
