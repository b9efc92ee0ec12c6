//go:build integration

package dashboard

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/server/web"
)

func TestThePagesOutlastALostScriptAndPlotAnyNumbers(t *testing.T) {
	var lost atomic.Bool
	pages := web.Pages(http.NotFoundHandler())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/assets/lib/scales.js" && lost.CompareAndSwap(false, true) {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		pages.ServeHTTP(w, r)
	}))
	defer server.Close()
	b := newBrowser(harness.New(t))
	b.open(server.URL)
	b.shows("h1", "Sign in")

	const scales = `import("/assets/lib/scales.js")`
	b.holds(scales+`.then(({linear, logarithmic}) => [linear([0.11, 0.29]), linear([0, 3]), linear([0, 25000]), logarithmic([1e-5, 0.1]), logarithmic([1, 9])]
		.map(({ticks}) => ticks.map(({label}) => label).join(" ")))`, "0.1 0.15 0.2 0.25 0.3,0 1 2 3,0 5000 10K 15K 20K 25K,1e-5 0.0001 0.001 0.01 0.1,1 2 5")
	// This lists the pairs for which an axis loses a value, or has no sound labels.
	b.holds(scales+`.then(({linear, logarithmic}) => {
		const sizes = [0, 5e-324, 1e-200, 1e-7, 0.1, 0.3, 1, 1 + 1e-12, 1 + 1e-6, 7, 2 ** 53, 1e200, Number.MAX_VALUE], values = sizes.flatMap(size => [size, -size]);
		return values.flatMap(a => values.flatMap(b => (a > 0 && b > 0 ? [linear, logarithmic] : [linear]).filter(kind => {
			const {place, ticks} = kind([a, b]), labels = new Set(ticks.map(({label}) => label));
			return ![a, b].every(value => Math.abs(place(value) - 0.5) < 0.5001) || !labels.size || labels.size > 8 || labels.size < ticks.length || /NaN|Inf/.test([...labels]);
		}).map(kind => kind.name + " " + a + " " + b)))
	})`, "")
}
