package web

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Listen listens on a port of this machine's loopback, or on any if port is zero.
func Listen(ctx context.Context, port int) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp4", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
}

// Guard stands before next on a loopback port, which all the machine's users and
// every site in their browsers can reach. It lets through only the pages, and their
// own calls as a session: never as a token's holder, or as a socket's peer.
func Guard(next http.Handler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		secret, _ := Secret(r)
		r.Header.Set("Authorization", Scheme+" "+secret)
		// Any port will do, since ssh may have forwarded another. A site that has pointed its own name at the
		// loopback (DNS rebinding) is refused by that name.
		switch host := (&url.URL{Host: r.Host}).Hostname(); {
		case !slices.Contains([]string{"127.0.0.1", "::1", "localhost"}, strings.ToLower(host)):
			http.Error(w, "the dashboard answers only as 127.0.0.1 or localhost", http.StatusForbidden)
		case IsPage(r), r.Method == http.MethodPost && strings.HasPrefix(r.URL.Path, "/allot.v1."):
			next.ServeHTTP(w, r)
		default:
			http.NotFound(w, r)
		}
	}))
}

// Relay passes a browser's requests from a loopback port to a server, and adds key to each.
func Relay(server http.RoundTripper, key string) http.Handler {
	return Guard(&httputil.ReverseProxy{
		Transport: server,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: "allot"})
			// The headers are set here, after the proxy has dropped those that the request names in Connection.
			r.Out.Header.Set("Authorization", r.In.Header.Get("Authorization"))
			r.Out.Header.Set(RelayHeader, key)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, "the server is out of reach", http.StatusBadGateway)
		},
	})
}
