// Package web is the dashboard: pages that are a client of the API, and the
// guards between them and other sites.
//
// A browser holds its session in its origin's storage and sends it in a header.
// There are no cookies, which every port of a host would share, and which a
// browser would add to another site's requests.
package web

import (
	"embed"
	"net/http"
	"net/url"
	"strings"
)

//go:embed index.html assets
var files embed.FS

const (
	// Scheme is the scheme of a browser's Authorization header.
	Scheme = "Session"
	// RelayHeader carries the key that ties a session to one run of Relay.
	RelayHeader = "Allot-Relay"

	// policy lets a page load its own files and call its own server. Trusted types
	// make the browser refuse to turn any text into markup.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

// Link returns the address that signs in. A browser sends no part after the # to
// any server, in a request or as a referrer.
func Link(scheme, host, secret string) string {
	return (&url.URL{Scheme: scheme, Host: host, Path: "/", Fragment: "sign-in=" + secret}).String()
}

// Secret returns the link or session that a browser's request shows, and whether it is a browser's.
func Secret(r *http.Request) (secret string, found bool) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if scheme != Scheme {
		return "", false
	}
	return secret, true
}

// IsPage reports whether a request is for one of the dashboard's files.
func IsPage(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) &&
		(r.URL.Path == "/" || strings.HasPrefix(r.URL.Path, "/assets/") && !strings.HasSuffix(r.URL.Path, "/"))
}

// Pages serves the dashboard's files, which hold no data, to anybody. It leaves other requests to next.
func Pages(next http.Handler) http.Handler {
	pages := http.FileServerFS(files)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !IsPage(r) {
			next.ServeHTTP(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-cache")
		pages.ServeHTTP(w, r)
	})
}
