package member

import (
	"errors"
	"maps"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/compat/spark"
)

func TestExposeGPUs(t *testing.T) {
	cuda := func(list string) spark.Env { return spark.Env{"CUDA_VISIBLE_DEVICES": list} }
	for _, test := range []struct {
		own, localRank string
		given          spark.Env // a member with one GPU sees its neighbours' too
		renumber       bool
		want           string
		wantEnv        spark.Env
	}{
		{"2,5", "0", cuda("2,5"), false, "2,5", spark.Env{}},
		{"2,5", "0", cuda("2,5"), true, "0,1", cuda("2,5")},
		{"5", "1", cuda("2,5,7"), false, "5", spark.Env{}},
		{"5", "1", cuda("2,5,7"), true, "0", cuda("5")},
		{"MIG-a", "0", cuda("MIG-a"), false, "MIG-a", cuda("MIG-a")},
		{"5", "1", cuda("GPU-a,GPU-b"), false, "GPU-b", cuda("GPU-b")},
		{"5", "1", cuda("GPU-a,GPU-b"), true, "0", cuda("GPU-b")},
		{"5", "1", spark.Env{"ROCR_VISIBLE_DEVICES": "2,5"}, true, "0", spark.Env{"ROCR_VISIBLE_DEVICES": "5"}},
	} {
		t.Setenv("LOCAL_RANK", test.localRank)
		env := maps.Clone(test.given)
		got := strings.Join(exposeGPUs(env, strings.Split(test.own, ","), test.renumber), ",")
		if got != test.want || !cmp.Equal(env, test.wantEnv) {
			t.Errorf("%+v: got %s and %v", test, got, env)
		}
	}
}

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	filled := func() *os.File {
		folder, err := makeFolder()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { folder.Close() })
		if _, err := (&member{dir: folder.Name()}).write("daemon.conf", nil); err != nil {
			t.Fatal(err)
		}
		return folder
	}
	live, killed, remote := filled(), filled(), filled()
	elsewhere := remote.Name() + "-2" // another machine's name
	if err := errors.Join(killed.Close(), remote.Close(), os.Rename(remote.Name(), elsewhere)); err != nil {
		t.Fatal(err)
	}
	filled()
	for path, want := range map[string]bool{live.Name(): true, killed.Name(): false, elsewhere: true} {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s: got %v, want it kept: %t", path, err, want)
		}
	}
}

func TestMasterBinding(t *testing.T) {
	machine, _ := os.Hostname()
	for _, test := range []struct{ hosts, meeting, want string }{
		{machine + "," + machine, loopback, loopback},
		{machine + ",other", machine, machine},
		{"127.0.0.2,127.0.0.2", loopback, "127.0.0.2"}, // a replacement may start elsewhere
	} {
		t.Setenv("RANK", "0")
		t.Setenv("ALLOT_HOSTS", test.hosts)
		t.Setenv("MASTER_ADDR", test.meeting)
		if network, err := findNetwork(); err != nil || network.masterBinding() != test.want {
			t.Errorf("%+v: got %s and %v", test, network.masterBinding(), err)
		}
	}
}

func TestFindMaster(t *testing.T) {
	for _, test := range []struct{ binding, host, wantOwn string }{
		{loopback, "127.0.0.2", loopback},
		{"127.0.0.2", "127.0.0.2", "127.0.0.2"},
		{"127.0.0.2", "127.0.0.3", "127.0.0.3"},
	} {
		listener, err := net.Listen("tcp", test.binding+":0")
		if err != nil {
			t.Fatal(err)
		}
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		master, own, err := network{host: test.host, masterHost: "127.0.0.2", port: port}.findMaster(t.Context())
		listener.Close()
		if err != nil || master != test.binding || own != test.wantOwn {
			t.Errorf("%+v: got %s, %s and %v", test, master, own, err)
		}
	}
}
