package member

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/spark"
)

func TestExposeGPUs(t *testing.T) {
	for _, test := range []struct {
		own      string
		renumber bool
		want     string
		env      spark.Env
	}{
		{"2,5", false, "2,5", spark.Env{}},
		{"2,5", true, "0,1", spark.Env{"CUDA_VISIBLE_DEVICES": "2,5"}},
		{"MIG-a", false, "MIG-a", spark.Env{"CUDA_VISIBLE_DEVICES": "MIG-a"}},
	} {
		env := spark.Env{"CUDA_VISIBLE_DEVICES": "7," + test.own} // a gang's members see their neighbours'
		got := strings.Join(exposeGPUs(env, strings.Split(test.own, ","), test.renumber), ",")
		if got != test.want || !cmp.Equal(env, test.env) {
			t.Errorf("%+v: got %s and %v", test, got, env)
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
		if place, err := findPlace(); err != nil || place.masterBinding() != test.want {
			t.Errorf("%+v: got %s and %v", test, place.masterBinding(), err)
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
		master, own, err := place{host: test.host, masterHost: "127.0.0.2", port: port}.findMaster(t.Context())
		listener.Close()
		if err != nil || master != test.binding || own != test.wantOwn {
			t.Errorf("%+v: got %s, %s and %v", test, master, own, err)
		}
	}
}
