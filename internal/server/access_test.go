package server

import (
	"os"
	"os/user"
	"path/filepath"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/queue"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/store"
)

// stranger is a uid that is neither root's nor the test's, and has no name.
const stranger = 1_234_567

func TestTheCallerIsTheSocketsPeer(t *testing.T) {
	f := newFixture(t)
	want := itoa(os.Geteuid())
	if account, err := user.LookupId(want); err == nil {
		want = account.Username
	}
	same(t, "caller", want, must(f.GetServer(f.ctx, &allotv1.GetServerRequest{})).User)
	same(t, "owner", want, f.job(f.submit(tasks(1))).User)
}

func TestIdentify(t *testing.T) {
	same(t, "a user with no name", queue.User{Name: "1234567", Groups: []string{"1234567"}}, lookUp(stranger, stranger).User)
	for uid, admitted := range map[int]bool{0: true, os.Geteuid(): true, stranger: false} {
		if _, err := identify(peer{uid: uid}, &settings{}); (err == nil) != admitted {
			t.Errorf("uid %d: %v", uid, err)
		}
	}
	root := peer{User: queue.User{Name: "u", Groups: []string{"unix"}}}
	same(t, "Unix groups", []string{"unix"}, must(identify(root, &settings{})).Groups)
	file := config.Server{Groups: map[string][]string{"a": {"u"}, "b": {"v"}}}
	same(t, "the file's groups", []string{"a"}, must(identify(root, &settings{file, file.GroupsByUser()})).Groups)
}

func TestWhoMayControlAJob(t *testing.T) {
	path := filepath.Join(t.TempDir(), "server.yaml")
	check(t, os.WriteFile(path, []byte(`queues: [{name: a, capacity: 1w, admins: ["@leads"]}, {name: b, capacity: 1w}]`), 0o600))
	tree := must(config.LoadServer(path)).Sched.Queues
	lead := caller{User: queue.User{Name: "lead", Groups: []string{"leads"}}}
	for _, c := range []struct {
		who     caller
		queue   string
		allowed bool
	}{
		{caller{User: queue.User{Name: "owner"}}, "root.a", true},
		{caller{User: queue.User{Name: "operator"}, admin: true}, "root.a", true},
		{caller{User: queue.User{Name: "other"}}, "root.a", false},
		{lead, "root.a", true},
		{lead, "root.b", false},
		{lead, "root.removed", false},
	} {
		err := c.who.mayControl(&store.Job{JobRecord: sched.JobRecord{Owner: queue.User{Name: "owner"}, Queue: c.queue}}, tree)
		if (err == nil) != c.allowed {
			t.Errorf("%s in %s: %v", c.who.Name, c.queue, err)
		}
	}
	refused(t, lead.mayOperate(), connect.CodePermissionDenied, "lead is not an administrator")
}
