package server

import (
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const (
	userToken   = allotv1.TokenKind_TOKEN_KIND_USER
	adminToken  = allotv1.TokenKind_TOKEN_KIND_ADMIN
	workerToken = allotv1.TokenKind_TOKEN_KIND_WORKER
)

// newSecureFixture also listens over TLS, with the given server file.
func newSecureFixture(t *testing.T, file string) *fixture {
	path := filepath.Join(t.TempDir(), "server.yaml")
	expect.OK(t, os.WriteFile(path, []byte("listen: 127.0.0.1:0\n"+file), 0o600))
	return newFixture(t, func(o *Options) { o.Settings = expect.Value(config.LoadServer(path)) })
}

func (f *fixture) tlsHost() string { return f.server.listeners[1].Addr().String() }

func (f *fixture) tokens() allotv1.TokenServiceClient {
	return allotv1.NewTokenServiceClient(httpClient(f.options.Home.Socket(), true), baseURL)
}

func (f *fixture) token(kind allotv1.TokenKind, user string) *auth.Token {
	return f.tokenFrom(&allotv1.CreateTokenRequest{Kind: kind, User: user})
}

func (f *fixture) tokenFrom(request *allotv1.CreateTokenRequest) *auth.Token {
	return expect.Value(auth.ParseToken(expect.Value(f.tokens().CreateToken(f.ctx, request)).Text))
}

func (f *fixture) revoke(token *auth.Token) {
	expect.Value(f.tokens().RevokeToken(f.ctx, &allotv1.RevokeTokenRequest{Id: string(token.ID)}))
}

// holding returns the fixture as a caller over TLS sees it, with a connection of their own.
func (f *fixture) holding(token *auth.Token) *fixture {
	holder := *f
	holder.http = tlsClient(f.tlsHost(), token.Pin, "Bearer "+token.Reveal())
	holder.AllotServiceClient = allotv1.NewAllotServiceClient(holder.http, baseURL)
	return &holder
}

func (f *fixture) whoAmI() (*allotv1.GetServerResponse, error) {
	return f.GetServer(f.ctx, &allotv1.GetServerRequest{})
}

func (f *fixture) joinAs(node string) (*worker, error) {
	return f.tryJoin(&wire.Hello{Protocol: wire.Protocol, Node: node}, offer(1, "incarnation"))
}

func TestTheCallerIsTheSocketsPeer(t *testing.T) {
	f := newFixture(t)
	self := expect.Value(unixuser.Self())
	who := expect.Value(f.whoAmI())
	expect.Equal(t, "caller", who.User, self.Name)
	expect.Equal(t, "groups", who.Groups, self.Groups)
	expect.Equal(t, "administers", who.Admin, true)
	expect.Equal(t, "owner", f.job(f.submit(tasks(1))).User, self.Name)
}

func TestATokenOnTheSocketOverridesThePeer(t *testing.T) {
	f := newFixture(t)
	api := client.New(client.Address{Socket: f.options.Home.Socket(), Token: f.token(userToken, "u1")})
	who := expect.Value(api.GetServer(f.ctx, &allotv1.GetServerRequest{}))
	if who.User != "u1" || who.Admin {
		t.Errorf("taken for %v", who)
	}
}

func TestATokensGroups(t *testing.T) {
	self := expect.Value(unixuser.Self())
	for file, want := range map[string][]string{"": self.Groups, "groups: {a: [" + self.Name + "], b: [u2]}": {"a"}} {
		t.Run(file, func(t *testing.T) {
			if _, err := unixuser.Lookup(self.Name); err != nil {
				t.Skip(err)
			}
			f := newSecureFixture(t, file)
			expect.Equal(t, "groups", expect.Value(f.holding(f.token(userToken, self.Name)).whoAmI()).Groups, want)
			expect.Equal(t, "with no account", expect.Value(f.holding(f.token(userToken, "allot-nobody")).whoAmI()).Groups, nil)
		})
	}
}

func TestTokensOutlastARestartAndAreStoredHashed(t *testing.T) {
	f := newSecureFixture(t, "")
	kept, revoked := f.token(userToken, "u1"), f.token(userToken, "u1")
	f.revoke(revoked)
	f.restart()
	expect.Equal(t, "user", expect.Value(f.holding(kept).whoAmI()).User, "u1")
	refused(t, expect.ErrorOf(f.holding(revoked).whoAmI()), connect.CodeUnauthenticated, "has been revoked")
	expect.Equal(t, "stored", expect.Value(rpc.View(f.ctx, f.server.store, func(r store.Reader) (store.Token, error) { return r.Token(string(kept.ID)) })).Hash, kept.Hash())

	forged := auth.NewToken(kept.Pin)
	forged.ID = kept.ID
	refused(t, expect.ErrorOf(f.holding(forged).whoAmI()), connect.CodeUnauthenticated, "did not make the token")
}

func TestBadRequestsForTokens(t *testing.T) {
	f := newFixture(t)
	for _, request := range []*allotv1.CreateTokenRequest{
		{User: "u1"},
		{Kind: userToken},
		{Kind: userToken, User: "*"},
		{Kind: userToken, User: "@group"},
		{Kind: userToken, User: "-flag"},
		{Kind: userToken, User: "two names"},
		{Kind: adminToken, User: strings.Repeat("u", 257)},
		{Kind: workerToken, User: "u1"},
		{Kind: workerToken, Note: "a\x00b"},
		{Kind: workerToken, Lifetime: durationpb.New(0)},
	} {
		refused(t, expect.ErrorOf(f.tokens().CreateToken(f.ctx, request)), connect.CodeInvalidArgument, "")
	}
	refused(t, expect.ErrorOf(f.tokens().RevokeToken(f.ctx, &allotv1.RevokeTokenRequest{Id: "none"})), connect.CodeNotFound, "no token")
}

func TestTheEndOfATokenEndsItsStreamsAndSessions(t *testing.T) {
	f := newSecureFixture(t, "")
	user, node := f.token(userToken, "u1"), f.token(workerToken, "")
	w := expect.Value(f.holding(node).joinAs("n"))
	holder := f.holding(user)
	stream := expect.Value(holder.WatchJob(f.ctx, &allotv1.WatchJobRequest{Job: holder.submit(tasks(1)), Follow: true, Output: true}))
	expect.Equal(t, "the stream is open", stream.Receive(), true)
	f.revoke(user)
	refused(t, streamEnd(stream), connect.CodeUnauthenticated, "has been revoked")
	w.settle()
	f.revoke(node)
	refused(t, w.end(), connect.CodeUnauthenticated, "has been revoked")

	brief := f.holding(f.tokenFrom(&allotv1.CreateTokenRequest{Kind: userToken, User: "u1", Lifetime: durationpb.New(time.Second)}))
	stream = expect.Value(brief.WatchJob(f.ctx, &allotv1.WatchJobRequest{Job: 1, Follow: true}))
	refused(t, streamEnd(stream), connect.CodeUnauthenticated, "expired at")
}

func streamEnd(stream *connect.ServerStreamForClient[allotv1.WatchJobResponse]) error {
	for stream.Receive() {
		continue
	}
	return stream.Err()
}

func TestANodesNameBelongsToOneCredential(t *testing.T) {
	f := newSecureFixture(t, "")
	first, second := f.token(workerToken, ""), f.token(workerToken, "")
	expect.Value(f.holding(first).joinAs("a")).hangUp()
	expect.Value(f.holding(first).joinAs("b"))
	expect.Value(f.joinAs("local")).hangUp()
	f.restart()

	refused(t, expect.ErrorOf(f.holding(second).joinAs("a")), connect.CodePermissionDenied, "belongs to token "+string(first.ID))
	refused(t, expect.ErrorOf(f.joinAs("a")), connect.CodePermissionDenied, "belongs to token")
	refused(t, expect.ErrorOf(f.holding(second).joinAs("local")), connect.CodePermissionDenied, "on the server's socket")
	expect.Value(f.holding(first).joinAs("a"))

	expect.Value(allotv1.NewNodeServiceClient(f.http, baseURL).RemoveNode(f.ctx, &allotv1.RemoveNodeRequest{Name: "local", Force: true}))
	expect.Value(f.holding(second).joinAs("local"))
	f.revoke(first)
	expect.Value(f.holding(second).joinAs("b"))
	refused(t, expect.ErrorOf(f.holding(f.token(workerToken, "")).joinAs("b")), connect.CodePermissionDenied, "belongs to token "+string(second.ID))
}

func TestRemoveFreesTheNameOfAWorkerThatNeverJoined(t *testing.T) {
	f := newSecureFixture(t, "")
	first, second := f.holding(f.token(workerToken, "")), f.holding(f.token(workerToken, ""))
	faulty := offer(1, "not\x00text")
	refused(t, expect.ErrorOf(first.tryJoin(&wire.Hello{Protocol: wire.Protocol, Node: "a"}, faulty)), connect.CodeInvalidArgument, "is not UTF-8 text")
	refused(t, expect.ErrorOf(second.joinAs("a")), connect.CodePermissionDenied, "belongs to token")

	nodes := allotv1.NewNodeServiceClient(f.http, baseURL)
	expect.Value(nodes.RemoveNode(f.ctx, &allotv1.RemoveNodeRequest{Name: "a"}))
	refused(t, expect.ErrorOf(nodes.RemoveNode(f.ctx, &allotv1.RemoveNodeRequest{Name: "a"})), connect.CodeNotFound, "a")
	expect.Value(second.joinAs("a"))
}

func TestAWorkerSpeaksOnlyForItsOwnAttempts(t *testing.T) {
	f := newSecureFixture(t, "")
	honest := expect.Value(f.holding(f.token(workerToken, "")).joinAs("a"))
	id := f.submit(tasks(1))
	honest.order()
	attempt := f.attempts(id)[0].Id
	other := expect.Value(f.holding(f.token(workerToken, "")).joinAs("b"))
	other.print(attempt, 0, "forged")
	other.report(exited(attempt, 3))
	expect.Equal(t, "state", f.job(id).State, allotv1.State_STATE_RUNNING)

	honest.print(attempt, 0, "real")
	honest.report(exited(attempt, 0))
	var printed []byte
	for stream := expect.Value(f.WatchJob(f.ctx, &allotv1.WatchJobRequest{Job: id, Output: true})); stream.Receive(); {
		for _, event := range stream.Msg().Events {
			printed = append(printed, event.GetOutput().GetData()...)
		}
	}
	expect.Equal(t, "output", string(printed), "real")
}

func TestWhatASpecShows(t *testing.T) {
	f := newSecureFixture(t, "")
	owner, other := f.holding(f.token(userToken, "u1")), f.holding(f.token(userToken, "u2"))
	id := owner.submit(specOf(`{"environ": ["A=secret"], "dir": "/private", "stages": [
		{"name": "a", "command": ["run", "private"], "cwd": "/private", "output": "private", "env": {"private": "secret"}, "matrix": [{"name": "m", "values": ["private"]}]},
		{"name": "b", "command": ["run"], "lines": ["secret"]},
		{"name": "c", "gang": true, "roles": [{"name": "r", "command": ["private"]}]}]}`))
	for viewer, private := range map[*fixture]int{owner: 7, f: 7, other: 0} {
		shown := expect.Value(viewer.GetJob(f.ctx, &allotv1.GetJobRequest{Job: id})).String()
		if strings.Contains(shown, "secret") || strings.Count(shown, "private") != private {
			t.Errorf("want %d private parts and no secret: %s", private, shown)
		}
	}
}

func TestSecretsInASubmittersEnvironment(t *testing.T) {
	t.Setenv("PGPASSWORD", "the server's")
	environ := []string{"A=1", "ALLOT_TOKEN=t", "ALLOT_STORE=s", "PGPASSWORD=the server's", "PGPASSWORD=mine"}
	expect.Equal(t, "an administrator's", slices.DeleteFunc(slices.Clone(environ), gate.Caller{Admin: true}.IsServerSecret), []string{"A=1", "PGPASSWORD=mine"})
	expect.Equal(t, "a user's", slices.DeleteFunc(environ, gate.Caller{}.IsServerSecret), []string{"A=1", "PGPASSWORD=the server's", "PGPASSWORD=mine"})
}

func TestOnlyKnownCallersLearnTheCauseOfAnOutage(t *testing.T) {
	f := newFixture(t)
	token := f.token(userToken, "u1")
	outage := unavailableError(errors.New("db.example refuses"))
	told := func(state *tls.ConnectionState, token *auth.Token) bool {
		r := &http.Request{TLS: state, Header: http.Header{"Authorization": {"Bearer " + token.Reveal()}}}
		return strings.Contains(f.server.gate.RedactOutage(r, outage).Error(), "db.example")
	}
	stranger := auth.NewToken(token.Pin)
	expect.Equal(t, "told: on the socket, with a token, without", []bool{told(nil, stranger), told(new(tls.ConnectionState), token), told(new(tls.ConnectionState), stranger)}, []bool{true, true, false})

}
