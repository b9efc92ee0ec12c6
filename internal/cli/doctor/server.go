package doctor

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/report"
)

const (
	serverTimeout = 10 * time.Second
	// maxSkew is the difference between clocks that is tolerated. It allows for the server's time being
	// given in whole seconds.
	maxSkew = 5 * time.Second
)

type serverFacts struct {
	address client.Address
	// unstarted says that no server runs, and that the first `allot run` would start one.
	unstarted bool
	err       error
	about     *allotv1.GetServerResponse // nil if the server was not reached
	skew      time.Duration              // a lower bound on how far its clock is from this machine's
	nodes     []*allotv1.Node            // nil for a caller who may not list them
}

func gatherServer(ctx context.Context) (s serverFacts) {
	s.address, s.err = client.Find()
	if s.err != nil {
		return s
	}
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	api := client.New(s.address)
	defer api.Close()
	s.err = api.Probe(ctx)
	if s.err != nil {
		h := s.address.Home
		if home.StandsIn() && h != "" {
			s.err = errors.New("this machine's shared server is not running")
		}
		s.unstarted = errors.Is(s.err, client.ErrNoServer) && h != "" && !h.UsedByServer()
		return s
	}
	callCtx, call := connect.NewClientContext(ctx)
	asked := time.Now()
	s.about, s.err = api.GetServer(callCtx, &allotv1.GetServerRequest{})
	header := call.ResponseHeader()
	// A worker's token may not make this call, but the refusal shows that it is valid, and carries the
	// server's version and time.
	if refusal, ok := errors.AsType[*connect.Error](s.err); ok && refusal.Code() == connect.CodePermissionDenied {
		header = refusal.Meta()
		s.about, s.err = &allotv1.GetServerResponse{Version: cmp.Or(header.Get(version.Header), "an older release")}, nil
	}
	if s.err != nil {
		return s
	}
	if answered, err := http.ParseTime(header.Get("Date")); err == nil {
		s.skew = max(asked.Sub(answered), time.Until(answered), 0)
	}
	list, _ := api.ListNodes(ctx, &allotv1.ListNodesRequest{}) // this fails for a worker's token
	s.nodes = list.GetNodes()
	return s
}

func (s serverFacts) judge(own string) []Finding {
	switch {
	case s.unstarted:
		return []Finding{found("server", OK, "none runs; the first `allot run` starts one")}
	case s.err != nil:
		return []Finding{found("server", Fail, "%v", s.err).fix(s.remedy())}
	}
	theirs := s.about.GetVersion()
	findings := []Finding{found("server", OK, "%s answers, and is also %s", s.address, theirs)}
	if theirs != own {
		findings[0] = found("server", Warn, "%s is %s, and this program is %s", s.address, theirs, own).
			fix("install the same release on both, the server's machine first, and restart the server")
	}
	var others []string
	for _, node := range s.nodes {
		if node.GetVersion() != "" && node.GetVersion() != theirs {
			others = append(others, node.GetName())
		}
	}
	if len(others) > 0 {
		findings = append(findings, found("workers", Warn, "another release than the server's runs on %s, such as %s",
			report.Count(len(others), "node"), strings.Join(others[:min(3, len(others))], ", ")).
			fix("install "+theirs+" there and restart the worker, which keeps its tasks; `allot nodes` has each version"))
	}
	return findings
}

func (s serverFacts) remedy() string {
	switch {
	case connect.CodeOf(s.err) == connect.CodeUnauthenticated:
		return "get a token from `allot token create` on the server, then: allot login"
	case s.address.Home != "":
		return "start it: `sudo systemctl start allot-server` for the packaged service, or else `allot server`"
	}
	return "check ALLOT_SERVER and ALLOT_TOKEN or the saved login, that the server runs with `listen`, and that its port is open"
}

// judgeClock compares the clock with the server's if that was reached. Otherwise it goes by
// synchronized, which says whether the kernel reports that something keeps the clock right.
func judgeClock(synchronized bool, server serverFacts) Finding {
	const step = "sudo timedatectl set-ntp true, here and on the server"
	switch {
	case server.skew > maxSkew:
		return found("clock", Warn, "%s off the server's, so times are shown wrongly and a new certificate may be refused", report.Duration(server.skew)).fix(step)
	case server.about != nil:
		return found("clock", OK, "it agrees with the server's")
	case synchronized:
		return found("clock", OK, "synchronized")
	case len(server.address.Hosts) > 0:
		return found("clock", Warn, "not known to be synchronized, and a wrong date has the server's certificate refused").fix(step)
	}
	return found("clock", OK, "not known to be synchronized, which one machine alone does not need")
}
