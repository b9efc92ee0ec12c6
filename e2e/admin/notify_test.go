package admin

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"os/user"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// inbox holds what one destination has accepted. While it is down, it asks its callers to try later.
type inbox struct {
	down     atomic.Bool
	refusals atomic.Int64

	mu       sync.Mutex
	messages []string
}

func (b *inbox) take(message string) (accepted bool) {
	if b.down.Load() {
		b.refusals.Add(1)
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.messages = append(b.messages, message)
	return true
}

// await returns the messages once the last of them holds text.
func (b *inbox) await(s *harness.Sandbox, text string) (messages []string) {
	s.Helper()
	s.Await("a message with "+text, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		messages = slices.Clone(b.messages)
		return len(messages) > 0 && strings.Contains(messages[len(messages)-1], text)
	})
	return messages
}

func (b *inbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var payload struct{ Text string }
	if json.NewDecoder(r.Body).Decode(&payload) != nil || !b.take(payload.Text) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// serveMail speaks as much SMTP as one message needs. It keeps the commands with the message.
func (b *inbox) serveMail(conn *textproto.Conn) {
	defer conn.Close()
	for reply, heard := "220 ready", ""; conn.PrintfLine("%s", reply) == nil; {
		line, err := conn.ReadLine()
		heard, reply = heard+line+"\n", "250 ok"
		switch {
		case err != nil:
			return
		case strings.HasPrefix(line, "AUTH"):
			reply = "235 welcome"
		case line == "DATA":
			_ = conn.PrintfLine("354 go on")
			if text, err := conn.ReadDotBytes(); err != nil || !b.take(heard+string(text)) {
				reply = "451 try later"
			}
		}
	}
}

func TestAUserIsToldOncePerJobDespiteOutagesAndACrash(t *testing.T) {
	s := harness.New(t)
	var mail, chat inbox
	webhook := httptest.NewServer(&chat)
	defer webhook.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go mail.serveMail(textproto.NewConn(conn))
		}
	}()
	s.Write("server.yaml", "")
	server := s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "cpus=4")
	s.Start("run", "-d", "--notify", "end", "sh", "-c", harness.UntilReleased).Exits(0).Says("no message will be sent")
	s.Refuses(125, "the server file says where", "run", "--notify", "me@example.org", "true")

	s.Write("password", "secret\n")
	s.Write("server.yaml", fmt.Sprintf("notify: {webhook: '%s', mail: {server: '%s', from: allot@example.org, domain: example.org, user: u, password_file: password}}",
		webhook.URL, listener.Addr()))
	s.Allot("reload")
	mail.down.Store(true)
	s.Start("run", "--name", "sweep", "--notify", "start,end,failure", "--tasks", "20", "sh", "-c", "test $ALLOT_TASK != 3").Exits(1)
	s.Allot("run", "--notify", "failure", "true")
	s.Allot("run", "-d", "--notify", "failure", "--after-job", "1", "true")
	s.Allot("run", "-d", "--name", "dependant", "--notify", "failure", "--after-job", "4", "true")
	s.Allot("cancel", "4")
	chat.await(s, "job 5 (dependant) was cancelled")
	s.Await("mail to be refused", func() bool { return mail.refusals.Load() > 0 })
	server.Crash()
	mail.down.Store(false)
	s.StartServer("--config", "server.yaml")
	s.Start("retry", "2").Exits(0)
	s.Start("wait", "2").Exits(1)
	s.Release()

	me, err := user.Current()
	s.Check(err)
	want := []string{"job 2 (sweep) started", "19 succeeded, 1 failed", "job 5 (dependant) was cancelled", "job 2 (sweep) started", "job 2 (sweep) failed", "job 1 (sh) succeeded"}
	for name, got := range map[string][]string{"mail": mail.await(s, "job 1 ("), "webhook": slices.Compact(chat.await(s, "job 1 ("))} {
		if !slices.EqualFunc(got, want, strings.Contains) {
			t.Fatalf("by %s came %q, want %q", name, got, want)
		}
		// The webhook is everybody's, so it is not told what a note says.
		if private := name == "mail"; strings.Contains(got[2], "Note: ") != private || strings.Contains(got[2], "RCPT TO:<"+me.Username+"@example.org>") != private {
			t.Errorf("by %s came %q", name, got[2])
		}
	}
}
