package server

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/gate"
)

// overTLS sends every request to host, with an Authorization header unless that is empty.
type overTLS struct {
	*http.Transport
	host, authorization string
}

func (o overTLS) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Scheme, r.URL.Host = "https", o.host
	if o.authorization != "" {
		r.Header.Set("Authorization", o.authorization)
	}
	return o.Transport.RoundTrip(r)
}

func tlsClient(host string, pin auth.Pin, authorization string) *http.Client {
	// Its window is small, so that a reader who stops soon blocks the server.
	transport := &http.Transport{TLSClientConfig: pin.ClientConfig(), ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 16}}
	return &http.Client{Transport: overTLS{transport, host, authorization}}
}

// newLimitedFixture is newSecureFixture with other limits.
func newLimitedFixture(t *testing.T, adjust func(*gate.Limits)) *fixture {
	changed := gate.DefaultLimits
	adjust(&changed)
	return newFixture(t, func(o *Options) { o.Settings.Listen, o.limits = "127.0.0.1:0", &changed })
}

// post returns the status and the text of the reply, or the error's text.
func (f *fixture) post(ctx context.Context, method string, body io.Reader, length int64, header ...string) string {
	request := expect.Value(http.NewRequestWithContext(ctx, http.MethodPost, baseURL+"/allot.v1.AllotService/"+method, body))
	request.ContentLength = length
	request.Header.Set("Content-Type", "application/proto")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := f.http.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

// silence is a body that never comes.
func silence() io.Reader {
	r, _ := io.Pipe()
	return r
}

func (f *fixture) held(holder, what string) int64 { return f.server.gate.InUse(holder, what) }

func says(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %.300q, want %q", got, want)
	}
}

func TestOversizedRequests(t *testing.T) {
	f := newSecureFixture(t, "")
	token := f.token(userToken, "u1")
	user, nobody := f.holding(token), f.holding(auth.NewToken(token.Pin))
	send := func(body []byte, header ...string) string {
		return user.post(f.ctx, "SubmitJob", bytes.NewReader(body), int64(len(body)), header...)
	}

	says(t, nobody.post(f.ctx, "SubmitJob", silence(), 1<<20), "401")
	says(t, user.post(f.ctx, "SubmitJob", silence(), 64<<20+1), "more than this method's limit")
	says(t, user.post(f.ctx, "ListJobs", silence(), 1<<20), "more than this method's limit")
	says(t, user.post(f.ctx, "ListJobs", endless{}, -1), "resource_exhausted")

	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	expect.Value(packer.Write(make([]byte, 1<<20)))
	expect.OK(t, packer.Close())
	says(t, send(packed.Bytes(), "Content-Encoding", "gzip"), "unknown compression")

	swelling := &allotv1.JobSpec{Stages: make([]*allotv1.StageSpec, 100_000)}
	says(t, send(expect.Value(proto.Marshal(&allotv1.SubmitJobRequest{Spec: swelling}))), "too many parts")
	says(t, send([]byte(`{"spec": {"stages": [`+strings.Repeat("{},", 100_000)+`{}]}}`), "Content-Type", "application/json"), "too many parts")

	large := specOf(`{"stages": [{"command": ["run", "{line}"]}]}`)
	large.Stages[0].Lines = strings.Split(strings.Repeat("x", 1_000_000), "")
	expect.Equal(t, "tasks of a job with many short lines", f.job(user.submit(large)).Counts.Waiting, 1_000_000)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestSlowUploadsHoldUpOnlyTheirOwnKind(t *testing.T) {
	f := newSecureFixture(t, "")
	ctx, giveUp := context.WithCancel(f.ctx)
	defer giveUp()
	users := map[string]*fixture{}
	for _, name := range []string{"u1", "u2", "u3"} {
		users[name] = f.holding(f.token(userToken, name))
	}
	for _, name := range []string{"u1", "u2"} {
		body, more := io.Pipe()
		context.AfterFunc(ctx, func() { _ = more.Close() })
		go users[name].post(ctx, "SubmitJob", body, 64<<20)
		f.eventually("the upload has begun", func() bool { return f.held(name, "submissions") == 1 })
	}
	says(t, users["u1"].post(f.ctx, "SubmitJob", silence(), 64<<20), "u1 has too many large submissions")
	says(t, users["u3"].post(f.ctx, "SubmitJob", silence(), 64<<20), "the server has too many large submissions")
	users["u1"].submit(tasks(1))
	users["u3"].submit(tasks(1))
	giveUp()
	f.eventually("the room is free again", func() bool { return f.held("the server", "large submissions") == 0 })
}

func TestABodyThatNeverComesIsGivenUp(t *testing.T) {
	f := newLimitedFixture(t, func(l *gate.Limits) { l.Stall = 500 * time.Millisecond })
	f.holding(f.token(userToken, "u1")).post(f.ctx, "SubmitJob", silence(), 100)
	expect.OK(t, f.ctx.Err())
	f.eventually("its room is free", func() bool { return f.held("u1", "submissions") == 0 })
}

func TestAStuckReaderIsDroppedAndAnIdleStreamIsNot(t *testing.T) {
	f := newLimitedFixture(t, func(l *gate.Limits) { l.Stall = 2 * time.Second })
	w := f.join("n", offer(1, "incarnation"))
	stuck, idle := f.holding(f.token(adminToken, "stuck")), f.holding(f.token(userToken, "idle"))
	id := f.submit(tasks(1))
	w.order()
	attempt := f.attempts(id)[0].Id
	waiting := expect.Value(idle.WatchJob(f.ctx, &allotv1.WatchJobRequest{Job: id, Follow: true}))
	reading := expect.Value(stuck.WatchJob(f.ctx, &allotv1.WatchJobRequest{Job: id, Follow: true, Output: true}))
	expect.Equal(t, "both are open", waiting.Receive() && reading.Receive(), true)

	w.print(attempt, 0, strings.Repeat("x", 1<<20))
	f.eventually("the stuck reader is dropped", func() bool { return f.held("stuck", "streams") == 0 })
	w.report(exited(attempt, 0))
	expect.OK(t, streamEnd(waiting))
}

func TestStreamsAreBoundedForEachUser(t *testing.T) {
	f := newSecureFixture(t, "")
	token := f.token(userToken, "u1")
	user := f.holding(token)
	request := &allotv1.WatchJobRequest{Job: user.submit(tasks(1)), Follow: true}
	ctx, hangUp := context.WithCancel(f.ctx)
	defer hangUp()
	for range 512 { // the limit for one user
		if stream := expect.Value(user.WatchJob(ctx, request)); !stream.Receive() {
			t.Fatal(stream.Err())
		}
	}
	refused(t, streamEnd(expect.Value(f.holding(f.token(userToken, "u1")).WatchJob(f.ctx, request))), connect.CodeResourceExhausted, "u1 has too many streams")
	expect.Equal(t, "another user's stream opens", expect.Value(f.WatchJob(ctx, request)).Receive(), true)

	watched := make(chan error)
	go func() {
		api := client.New(client.Address{Hosts: []string{f.tlsHost()}, Token: token})
		watched <- api.Watch(f.ctx, request, func(*allotv1.WatchJobResponse) error { return nil })
	}()
	expect.Value(user.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: request.Job}))
	expect.OK(t, <-watched)
}

func TestAnonymousConnectionsAreBounded(t *testing.T) {
	f := newLimitedFixture(t, func(l *gate.Limits) { l.Anonymous, l.AnonymousTime = 4, time.Hour })
	known := expect.Value(f.holding(f.token(workerToken, "")).joinAs("n"))
	var silent []net.Conn
	for range 10 {
		conn := expect.Value(net.Dial("tcp", f.tlsHost()))
		defer conn.Close()
		silent = append(silent, conn)
	}
	for _, conn := range silent[:6] {
		awaitClose(t, conn)
	}
	known.settle()
	expect.Value(f.holding(f.token(userToken, "u1")).whoAmI())
}

func TestAStrangerCannotStayByAskingWhoLeads(t *testing.T) {
	f := newLimitedFixture(t, func(l *gate.Limits) { l.AnonymousTime = 2 * time.Second })
	config := f.token(userToken, "u1").Pin.ClientConfig()
	config.NextProtos = nil
	conn := expect.Value(tls.Dial("tcp", f.tlsHost(), config))
	defer conn.Close()
	go func() {
		for expect.ErrorOf(io.WriteString(conn, "GET "+wire.LeaderPath+" HTTP/1.1\r\nHost: allot\r\n\r\n")) == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	awaitClose(t, conn)
}

func TestABrowserHasLongerToLoadTheDashboardButNotForEver(t *testing.T) {
	const loadingTime = 3 * time.Second
	f := newLimitedFixture(t, func(l *gate.Limits) { l.AnonymousTime, l.LoadingTime = 2*time.Second, loadingTime })
	config := f.token(userToken, "u1").Pin.ClientConfig()
	config.NextProtos = nil
	dialled := time.Now()
	conn := expect.Value(tls.Dial("tcp", f.tlsHost(), config))
	defer conn.Close()
	go func() {
		for expect.ErrorOf(io.WriteString(conn, "GET /assets/start.js HTTP/1.1\r\nHost: allot\r\n\r\n")) == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	awaitClose(t, conn)
	expect.Equal(t, "it stayed for the longer time", time.Since(dialled) >= loadingTime, true)
}

func awaitClose(t *testing.T, conn net.Conn) {
	t.Helper()
	expect.OK(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
		t.Fatal("the server kept the connection")
	}
}

func TestConnectionsAreBoundedForEachUser(t *testing.T) {
	f := newLimitedFixture(t, func(l *gate.Limits) { l.Connections = 2 })
	token := f.token(userToken, "u1")
	first := f.holding(token)
	expect.Value(first.whoAmI())
	expect.Value(f.holding(token).whoAmI())
	refused(t, expect.ErrorOf(f.holding(token).whoAmI()), connect.CodeResourceExhausted, "u1 has too many connections")
	f.eventually("a closed one makes room", func() bool {
		first.http.CloseIdleConnections()
		return expect.ErrorOf(f.holding(token).whoAmI()) == nil
	})
}

func TestOnlyTLS13IsSpoken(t *testing.T) {
	f := newSecureFixture(t, "")
	config := f.token(userToken, "u1").Pin.ClientConfig()
	config.MinVersion, config.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	says(t, fmt.Sprint(expect.ErrorOf(tls.Dial("tcp", f.tlsHost(), config))), "protocol version")
}

// BenchmarkIdleWorkers reports the heap and stacks of one worker's session over TLS, at both its ends.
func BenchmarkIdleWorkers(b *testing.B) {
	const workers = 2000
	for b.Loop() {
		ctx, cancel := context.WithCancel(b.Context())
		options := Options{Home: home.Home(b.TempDir()), Settings: config.DefaultServer()}
		options.Settings.Listen = "127.0.0.1:0"
		f := &fixture{ctx: ctx, options: options, server: expect.Value(Open(ctx, options))}
		served := make(chan error)
		go func() { served <- f.server.Serve(ctx) }()
		service := client.New(client.Address{Hosts: []string{f.tlsHost()}, Token: f.token(workerToken, "")}).Worker()
		before := memoryInUse()
		var sessions []*connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]
		for i := range workers {
			session := expect.Value(service.Session(ctx))
			for _, message := range []*wire.WorkerMessage{{Hello: &wire.Hello{Protocol: wire.Protocol, Node: fmt.Sprint("n", i)}}, {Join: offer(1, "incarnation")}} {
				expect.Value(message, session.Send(message))
				expect.Value(session.Receive())
			}
			sessions = append(sessions, session)
		}
		b.ReportMetric(float64(memoryInUse()-before)/workers/1024, "KiB/worker")
		cancel()
		for _, session := range sessions {
			_ = session.CloseRequest()
		}
		expect.Value(0, <-served)
	}
}

func memoryInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc + stats.StackInuse
}
