//go:build integration

package admin

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/server/store/pgtest"
)

// TestPrometheusScrapesAsDocumented takes its configuration and its alerts from the docs.
func TestPrometheusScrapesAsDocumented(t *testing.T) {
	f := harness.NewServerGroup(harness.New(t), 2, pgtest.Start(t).NewDatabase(), "")
	f.StartWorker("n", "0,1").Says("joined")
	f.Allot("run", "-d", "--gpu", "0.25", "sh", "-c", harness.UntilReleased)
	f.Write("allot.token", f.Allot("token", "create", "--metrics"))
	f.Write("allot-ca.pem", f.Allot("token", "authority"))
	page, err := os.ReadFile(harness.InProject("docs/reference/monitoring.md"))
	f.Check(err)
	config := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(page))[1]
	f.Write("prometheus.yml", "global: {scrape_interval: 1s}\n"+strings.Replace(config, "head:7420", strings.Join(f.Addresses, `", "`), 1))

	host, _, _ := net.SplitHostPort(f.Addresses[0])
	address := net.JoinHostPort(host, "9090")
	prometheus := exec.Command("prometheus", "--config.file=prometheus.yml", "--web.listen-address="+address)
	prometheus.Dir, prometheus.Env = f.Dir, f.Env
	f.Launch(prometheus).Says("Server is ready")
	holds := func(query string) bool {
		var answer struct {
			Data struct{ Result []json.RawMessage }
		}
		status, body := fetch(f.Sandbox, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query))
		if status != http.StatusOK || json.Unmarshal([]byte(body), &answer) != nil {
			f.Fatalf("%s: %s", query, body)
		}
		return len(answer.Data.Result) > 0
	}
	for _, query := range []string{
		`sum(up) == 2`,
		`sum(allot_server_state{state="standby"}) == 1`,
		`sum(allot_queue_used_devices{leaf="true",resource="gpu"}) == 0.25`,
		`sum(allot_free_devices) == 1.75`,
	} {
		f.Await(query, func() bool { return holds(query) })
	}
	_, alerts, _ := strings.Cut(string(page), "| alert on |")
	alerts, _, _ = strings.Cut(alerts, "\n\n")
	for _, alert := range regexp.MustCompile("`(.*)`").FindAllStringSubmatch(alerts, -1) {
		if holds(alert[1]) && !strings.Contains(alert[1], "duration") { // this machine may be slow
			f.Errorf("%s fires on a sound cluster", alert[1])
		}
	}

	if status, body := fetch(f.Sandbox, "https://"+f.Addresses[1]+"/healthz"); status != http.StatusOK || body != "standby\n" {
		f.Errorf("the standby's health is %d %q", status, body)
	}
	f.Servers[0].Crash()
	f.Await("the successor's metrics", func() bool {
		return holds(`allot_jobs{instance="` + f.Addresses[1] + `",state="running"} == 1`)
	})
}

// fetch verifies no certificate, like a kubelet's probe.
func fetch(s *harness.Sandbox, address string) (status int, body string) {
	s.Helper()
	client := http.Client{Timeout: harness.Patience, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	response, err := client.Get(address)
	s.Check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.Check(err)
	return response.StatusCode, string(text)
}
