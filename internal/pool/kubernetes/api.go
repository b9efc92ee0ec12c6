package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // the one auth-provider that kubectl still has
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// api makes every call to Kubernetes that a pool needs, so its methods show what the pool's role must
// allow.
type api struct {
	client             *rest.RESTClient
	context, namespace string
	selector           string // the label selector of the pool's pods
}

func connect(settings Settings, selector string, log *slog.Logger) (*api, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = settings.Kubeconfig, nil, false
	overrides := &clientcmd.ConfigOverrides{CurrentContext: settings.Context}
	overrides.Context.Namespace = settings.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	access, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is named in %v, and the server is not in a pod: set kubeconfig", rules.GetLoadingPrecedence())
	} else if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	file, fileErr := loader.RawConfig()
	namespace, _, namespaceErr := loader.Namespace()
	client, clientErr := newClient(access, processMark()+" "+selector, log)
	if err := cmp.Or(fileErr, namespaceErr, clientErr); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	return &api{client, cmp.Or(settings.Context, file.CurrentContext), namespace, selector}, nil
}

// newClient returns a client for the core API. The processes of its credential plugin get mark in their
// environment, so that they can be found and killed.
func newClient(access *rest.Config, mark string, log *slog.Logger) (*rest.RESTClient, error) {
	core := schema.GroupVersion{Version: "v1"}
	errorsOnly := runtime.NewScheme()
	errorsOnly.AddUnversionedTypes(core, &metav1.Status{})
	access.APIPath, access.GroupVersion = "/api", &core
	access.NegotiatedSerializer = serializer.NewCodecFactory(errorsOnly).WithoutConversion()
	access.ContentType, access.UserAgent = runtime.ContentTypeJSON, "allot"
	access.QPS = -1 // calls come one at a time, and the API server says when they are too many
	access.WarningHandler = &warnings{log: log}
	if access.ExecProvider != nil {
		access.ExecProvider.StdinUnavailable = true
		access.ExecProvider.Env = append(access.ExecProvider.Env, clientcmdapi.ExecEnvVar{Name: pluginVariable, Value: mark})
	}
	transport, err := rest.TransportFor(access)
	if err != nil {
		return nil, err
	}
	return rest.RESTClientForConfigAndClient(access, &http.Client{Transport: deadlineTransport{transport, mark}})
}

func (a *api) request(verb, kind string) *rest.Request {
	return a.client.Verb(verb).Namespace(a.namespace).Resource(kind)
}

// call makes a request, and decodes the answer into result unless that is nil.
func (a *api) call(ctx context.Context, doing string, request *rest.Request, result any) error {
	answer := request.Do(ctx)
	err := answer.Error()
	if body, _ := answer.Raw(); err == nil && result != nil {
		err = json.Unmarshal(body, result)
	}
	if err != nil {
		return fmt.Errorf("%s at %s: %w", doing, request.URL().Host, err)
	}
	return nil
}

// create returns a request to create an object. It has the API server refuse an unknown field, which it
// would otherwise drop silently.
func (a *api) create(kind string, wanted manifest) *rest.Request {
	return withJSON(a.request("POST", kind).Param("fieldValidation", "Strict"), encode(wanted))
}

func withJSON(request *rest.Request, body []byte) *rest.Request {
	return request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
}

func (a *api) createPod(ctx context.Context, wanted manifest) (made pod, err error) {
	err = a.call(ctx, "creating a pod", a.create("pods", wanted), &made)
	return made, err
}

func (a *api) createSecret(ctx context.Context, wanted manifest) error {
	return a.call(ctx, "creating a secret", a.create("secrets", wanted), nil)
}

// dryRun has the API server judge an object, through its policies and quotas, and not store it.
func (a *api) dryRun(ctx context.Context, kind string, wanted manifest) error {
	return a.call(ctx, "a dry run of creating "+kind, a.create(kind, wanted).Param("dryRun", "All"), nil)
}

// checkNamespace fails if the namespace does not exist. A listing cannot show that, since a missing
// namespace looks empty. It uses a dry run, which needs no right to read namespaces.
func (a *api) checkNamespace(ctx context.Context) error {
	err := a.dryRun(ctx, "secrets", emptySecret)
	if apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// returnGrace is the grace of a pod that the pool deletes. It is shorter than the pod's own for two
// reasons: the server has already given up that worker's tasks, and a pod on a lost node counts against
// its pool until its grace is over.
const returnGrace = 30 * time.Second

func (a *api) deletePod(ctx context.Context, p pod) error {
	options := metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(returnGrace.Seconds())),
		Preconditions:      &metav1.Preconditions{UID: &p.Metadata.UID},
		PropagationPolicy:  new(metav1.DeletePropagationBackground),
	}
	return a.call(ctx, "deleting a pod", withJSON(a.request("DELETE", "pods").Name(p.Metadata.Name), encode(options)), nil)
}

type podList struct {
	Kind     string
	Metadata metav1.ListMeta
	Items    []pod
}

// listPods returns the pool's pods, or those of them that a field selector names.
func (a *api) listPods(ctx context.Context, fields string) (found podList, err error) {
	request := a.request("GET", "pods").Param("labelSelector", a.selector)
	if fields != "" {
		request.Param("fieldSelector", fields)
	}
	err = a.call(ctx, "listing pods", request, &found)
	if err == nil && found.Kind != "PodList" {
		err = errors.New(request.URL().Host + " does not answer as Kubernetes does")
	}
	return found, err
}

// watchLife is how long one watch lasts. It bounds the time for which a watch that has silently died is
// trusted.
const watchLife = 5 * time.Minute

// watchPods returns the stream of what has happened to the pool's pods since a listing.
func (a *api) watchPods(ctx context.Context, since string) (io.ReadCloser, error) {
	return a.request("GET", "pods").Param("labelSelector", a.selector).Param("watch", "true").
		Param("resourceVersion", since).Param("timeoutSeconds", fmt.Sprint(watchLife.Seconds())).Stream(ctx)
}

// warnings logs the API server's warnings, without repeating the same one for each pod.
type warnings struct {
	log  *slog.Logger
	last string
}

func (w *warnings) HandleWarningHeader(_ int, _, text string) {
	if text != w.last {
		w.last = text
		w.log.Warn("Kubernetes warns", "warning", text)
	}
}
