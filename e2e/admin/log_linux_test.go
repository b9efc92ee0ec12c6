package admin

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

type logRecord struct{ Level, Msg, Reason, By, Error string }

func TestLogsHoldNoSecretAndNoForgedLine(t *testing.T) {
	const forgery = "x\" by=root\ntime=now level=ERROR msg=forged\r\x1b[2J"
	for _, format := range []string{"text", " JSON"} {
		t.Run(strings.TrimSpace(format), func(t *testing.T) {
			s := harness.New(t)
			flags := []string{"--log-format", format, "--log-level", "DEBUG"}
			server := s.StartServer(flags...)
			worker := s.StartWorker("n", append(flags, "--declare", "cpus=1")...)
			token := strings.TrimSpace(s.Allot("token", "create", "--metrics"))
			s.Allot("run", "--env", "KEY=hunter2", "true", "hunter2")
			s.Allot("node", "drain", "n", "--reason", forgery)
			s.WithEnv("ALLOT_TOKEN=" + token).Start("jobs").Exits(1).Says("a metrics token can only read /metrics")
			for _, p := range []*harness.Process{worker, server} {
				p.Signal(syscall.SIGTERM)
				log := p.Exits(0).Stderr()
				for _, unwanted := range []string{"hunter2", token[len(token)-40:], "\ntime=now", "\r", "\x1b"} {
					if strings.Contains(log, unwanted) {
						t.Errorf("%q is in %s", unwanted, p)
					}
				}
			}
			for _, event := range []string{"starting", "node joined", "token created", "job submitted", "attempt ended", "job ended", "node drained", "call refused", "stopped"} {
				server.Says(event)
			}
			if format != "text" {
				recordsOf(worker)
				if !slices.ContainsFunc(recordsOf(server), func(r logRecord) bool { return r.Msg == "node drained" && r.Reason == forgery && r.By != "" }) {
					t.Errorf("the reason is not whole in %s", server)
				}
			}
		})
	}
}

func TestTheLastErrorIsARecordToo(t *testing.T) {
	s := harness.New(t)
	records := recordsOf(s.Start("server", "--log-format", "json", "--log-level", "warn", "--config", "missing.yaml").Exits(1))
	if len(records) != 1 || records[0].Level != "ERROR" || !strings.Contains(records[0].Error, "missing.yaml") {
		t.Errorf("got %+v", records)
	}
}

func TestUnknownLogFlagsAreRefused(t *testing.T) {
	s := harness.New(t)
	s.Start("server", "--log-format", "xml").Exits(1).Says("write text or json")
	s.Start("worker", "--log-level", "loud").Exits(1).Says("write debug, info, warn or error")
}

func recordsOf(p *harness.Process) (records []logRecord) {
	p.Sandbox.Helper()
	for line := range strings.Lines(p.Stderr()) {
		var record logRecord
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			p.Sandbox.Errorf("%v in %q", err, line)
		}
		records = append(records, record)
	}
	return records
}

func TestTheBackgroundServersLogIsRotated(t *testing.T) {
	s := harness.New(t)
	s.Allot("up")
	s.Check(os.Truncate(s.Path("home/allot.log"), 10<<20))
	s.Await("a new file", func() bool {
		info, err := os.Stat(s.Path("home/allot.log"))
		return err == nil && info.Size() < 1<<20
	})
	s.Await("messages in it", func() bool {
		s.Allot("run", "true")
		return strings.Contains(s.Read("home/allot.log"), "job submitted")
	})
	if !strings.Contains(s.Read("home/allot.log.1"), "serving") {
		t.Error("the earlier messages are gone")
	}
}
