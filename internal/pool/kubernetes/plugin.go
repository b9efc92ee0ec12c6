package kubernetes

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
)

// pluginVariable marks the processes of a kubeconfig's exec plugin as one pool's.
const pluginVariable = "ALLOT_PLUGIN_OF"

// processMark tells this process's plugins from those of another server on the host.
var processMark = sync.OnceValue(rand.Text)

// deadlineTransport makes a request end with its context. client-go runs a credential plugin without a
// context, under a lock that all later requests wait for, so a plugin that hangs must be killed.
type deadlineTransport struct {
	next http.RoundTripper
	mark string // the value of pluginVariable
}

func (d deadlineTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	type outcome struct {
		response *http.Response
		err      error
	}
	var hasCredentials atomic.Bool
	ctx := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GetConn: func(string) { hasCredentials.Store(true) }})
	done := make(chan outcome)
	go func() {
		response, err := d.next.RoundTrip(request.WithContext(ctx))
		select {
		case done <- outcome{response, err}:
		case <-ctx.Done():
			if err == nil {
				_ = response.Body.Close()
			}
		}
	}()
	select {
	case result := <-done:
		return result.response, result.err
	case <-ctx.Done():
	}
	if hasCredentials.Load() {
		return nil, ctx.Err()
	}
	killMarked(d.mark)
	return nil, fmt.Errorf("the kubeconfig gave no credentials in time (does its plugin wait for a login?): %w", ctx.Err())
}

// killMarked kills a plugin together with its children, since any of them may hold its output open.
func killMarked(mark string) {
	entry := []byte("\x00" + pluginVariable + "=" + mark + "\x00")
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		environ, _ := os.ReadFile(path) // it may be another user's, or gone
		pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if err == nil && bytes.Contains(append([]byte{0}, environ...), entry) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
