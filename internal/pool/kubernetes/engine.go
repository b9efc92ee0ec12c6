// Package kubernetes runs a pool's workers as pods.
//
// It takes kubeconfig, credentials and transport from client-go, but not the API's
// generated types, which would add half again to the binary.
package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allot/allot/internal/pool"
)

// The labels by which a pool knows its pods.
const (
	clusterLabel = "allot/cluster"
	poolLabel    = "allot/pool"
)

// Engine is a [pool.Engine] on one namespace.
type Engine struct {
	settings   Settings
	host       pool.Host
	api        *api
	failed     bool // the last listing failed, so the kubeconfig is read again
	cache      *cache
	watchError string // why pods cannot be watched, as last logged
}

var _ pool.Checker = (*Engine)(nil)

// New reads the kubeconfig. It makes no call to the cluster.
func New(settings Settings, host pool.Host) (*Engine, error) {
	e := &Engine{settings: settings, host: host, cache: newCache(nil)}
	if err := e.connect(); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Engine) connect() error {
	selector := fmt.Sprintf("%s=%s,%s=%s", clusterLabel, e.host.Cluster, poolLabel, e.host.Pool)
	connected, err := connect(e.settings, selector, e.host.Log)
	if err == nil {
		e.api = connected
	}
	return err
}

// Start makes the pod before the Secret that holds its token, so that the pod owns
// the Secret from its first moment, and Kubernetes removes the two together.
func (e *Engine) Start(ctx context.Context, worker pool.Worker) error {
	wanted, err := newPod(e.settings, worker, e.labels(), time.Now())
	if err != nil {
		return err
	}
	made, err := e.api.createPod(ctx, wanted)
	if err != nil {
		return err
	}
	e.cache.add(made)
	return e.api.createSecret(ctx, newSecret(made, worker.Env, e.labels()))
}

// Check does a dry run of both of Start's calls.
func (e *Engine) Check(ctx context.Context, size pool.Size) error {
	wanted, err := newPod(e.settings, pool.Worker{Name: e.host.Pool + "-check", Size: size}, e.labels(), time.Now())
	if err != nil {
		return err
	}
	if err := e.api.dryRun(ctx, "pods", wanted); err != nil {
		return err
	}
	return e.api.dryRun(ctx, "secrets", emptySecret)
}

func (e *Engine) labels() map[string]string {
	return map[string]string{clusterLabel: e.host.Cluster, poolLabel: e.host.Pool}
}

// Stop deletes the worker's pod, and never one of the same name that is not the pool's.
func (e *Engine) Stop(ctx context.Context, name string) error {
	known, ok := e.cache.get(name)
	pods := []pod{known}
	if !ok {
		found, err := e.api.listPods(ctx, "metadata.name="+name)
		if err != nil {
			return err
		}
		pods = found.Items
	}
	for _, p := range pods {
		if p.Metadata.DeletionTimestamp == nil && !p.gone {
			if err := e.api.deletePod(ctx, p); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return err
			}
		}
	}
	e.cache.stopped(name)
	return nil
}

// List answers from the watch while that lasts, and else lists the pods and watches again.
func (e *Engine) List(ctx context.Context) ([]pool.Status, error) {
	if !e.cache.watching.Load() {
		err := e.refresh(ctx)
		e.failed = err != nil
		if e.failed {
			return nil, err
		}
	}
	return e.cache.statuses(time.Now()), nil
}

func (e *Engine) refresh(ctx context.Context) error {
	if e.failed {
		if err := e.connect(); err != nil {
			return err
		}
	}
	found, err := e.api.listPods(ctx, "")
	if err == nil && len(found.Items) == 0 {
		err = e.api.checkNamespace(ctx)
	}
	if err != nil {
		return err
	}
	// Pin the context and the namespace, so that a later `kubectl config use-context` cannot move the pool
	// away from its pods.
	e.settings.Context, e.settings.Namespace = e.api.context, e.api.namespace
	e.cache.close()
	e.cache = newCache(found.Items)
	e.noteWatch(e.cache.follow(ctx, e.api, found.Metadata.ResourceVersion, e.host.Changed))
	return nil
}

// noteWatch logs, once, why a watch was refused. Without a watch, every List asks the API server.
func (e *Engine) noteWatch(err error) {
	if err == nil || errors.Is(err, context.Canceled) || apierrors.IsResourceExpired(err) || err.Error() == e.watchError {
		return
	}
	e.watchError = err.Error()
	e.host.Log.Warn("cannot watch pods, and will list them instead", "error", err)
}

// Close ends the watch.
func (e *Engine) Close() { e.cache.close() }
