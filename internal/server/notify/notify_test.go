package notify

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/store"
)

func FuzzUsersTextStaysTextInMail(f *testing.F) {
	for _, seed := range []string{"plain", "a\r\nBcc: other@example.org\r\n\r\n.\r\n", "=?utf-8?q?=0D=0Ax?=", strings.Repeat("é", 500), "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := compose(&store.Notice{Job: 1, Name: text[:min(len(text), job.MaxNameBytes)], Note: text, State: job.Failed}, "u", true)
		var sent bytes.Buffer
		expect.OK(t, writeMail(&sent, mail.Address{Address: "allot@example.org"}, "u@example.org", m))
		for line := range strings.Lines(sent.String()) {
			expect.Equal(t, "a line within SMTP's limit", len(line) <= 1000, true)
		}
		read := expect.Value(mail.ReadMessage(&sent))
		expect.Equal(t, "headers", len(read.Header), 9)
		subject := expect.Value(new(mime.WordDecoder).DecodeHeader(read.Header.Get("Subject")))
		expect.Equal(t, "the subject", strings.ReplaceAll(subject, "=\u200b?", "=?"), strings.ReplaceAll(m.subject, "=\u200b?", "=?"))
		body := string(expect.Value(io.ReadAll(quotedprintable.NewReader(read.Body))))
		expect.Equal(t, "the body", strings.ReplaceAll(body, "\r\n", "\n"), m.body)
	})
}

func TestWebhook(t *testing.T) {
	posted := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var payload struct {
			Text   string
			Mrkdwn json.RawMessage
		}
		expect.OK(t, json.NewDecoder(r.Body).Decode(&payload))
		posted <- string(payload.Mrkdwn) + " " + payload.Text
		w.Header().Set("Location", "/secret/200")
		w.WriteHeader(expect.Value(strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/secret/"))))
	}))
	notice := &store.Notice{Job: 7, Name: "<!channel> & <https://example.org|x>", Queue: "q", State: job.Cancelled, Note: "private", Counts: job.Counts{Succeeded: 2, Cancelled: 1}}
	send := func(status string) error {
		return post(t.Context(), server.URL+"/secret/"+status, compose(notice, "u", false))
	}
	expect.OK(t, send("200"))
	expect.Equal(t, "the message", <-posted, "false allot: job 7 (&lt;!channel&gt; &amp; &lt;https://example.org|x&gt;) was cancelled\n"+
		"User: u\nQueue: q\nTasks: 2 succeeded, 1 cancelled\nMore: allot show 7")
	check := func(status string, final bool) {
		if err := send(status); err == nil || errors.Is(err, errRejected) != final || strings.Contains(err.Error(), "secret") {
			t.Errorf("after %s: %v", status, err)
		}
	}
	for status, final := range map[string]bool{"307": false, "400": true, "404": false, "429": false, "503": false} {
		check(status, final)
	}
	server.Close()
	check("200", false)
}
