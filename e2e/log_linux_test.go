package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"
)

type logRecord struct{ Level, Msg, Reason, By, Error string }

func (p *process) records() (records []logRecord) {
	p.s.Helper()
	for line := range strings.Lines(p.stderr()) {
		var record logRecord
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			p.s.Errorf("%v in %q", err, line)
		}
		records = append(records, record)
	}
	return records
}

func TestLogsHoldNoSecretAndNoForgedLine(t *testing.T) {
	const forgery = "x\" by=root\ntime=now level=ERROR msg=forged\r\x1b[2J"
	for _, format := range []string{"text", " JSON"} {
		t.Run(strings.TrimSpace(format), func(t *testing.T) {
			s := newSandbox(t)
			flags := []string{"--log-format", format, "--log-level", "DEBUG"}
			server := s.startServer(flags...)
			worker := s.startWorker("n", append(flags, "--declare", "cpus=1")...)
			token := strings.TrimSpace(s.allot("token", "create", "--metrics"))
			s.allot("run", "--env", "KEY=hunter2", "true", "hunter2")
			s.allot("node", "drain", "n", "--reason", forgery)
			scraper := s.command("jobs")
			scraper.Env = append(slices.Clone(s.env), "ALLOT_TOKEN="+token)
			s.launch(scraper).exits(1).says("a metrics token can only read /metrics")
			for _, p := range []*process{worker, server} {
				p.signal(syscall.SIGTERM)
				log := p.exits(0).stderr()
				for _, unwanted := range []string{"hunter2", token[len(token)-40:], "\ntime=now", "\r", "\x1b"} {
					if strings.Contains(log, unwanted) {
						t.Errorf("%q is in %s", unwanted, p)
					}
				}
			}
			for _, event := range []string{"starting", "node joined", "token created", "job submitted", "attempt ended", "job ended", "node drained", "call refused", "stopped"} {
				server.says(event)
			}
			if format != "text" {
				worker.records()
				if !slices.ContainsFunc(server.records(), func(r logRecord) bool { return r.Msg == "node drained" && r.Reason == forgery && r.By != "" }) {
					t.Errorf("the reason is not whole in %s", server)
				}
			}
		})
	}
}

func TestTheLastErrorIsARecordToo(t *testing.T) {
	s := newSandbox(t)
	records := s.start("server", "--log-format", "json", "--log-level", "warn", "--config", "missing.yaml").exits(1).records()
	if len(records) != 1 || records[0].Level != "ERROR" || !strings.Contains(records[0].Error, "missing.yaml") {
		t.Errorf("got %+v", records)
	}
	s.start("server", "--log-format", "xml").exits(1).says("write text or json")
	s.start("worker", "--log-level", "loud").exits(1).says("write debug, info, warn or error")
}
