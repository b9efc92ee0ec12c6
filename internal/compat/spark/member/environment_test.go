package member

import (
	"testing"

	"github.com/allot/allot/internal/compat/spark"
)

func TestMPSLimitFollowsTheMembersCard(t *testing.T) {
	t.Setenv("LOCAL_RANK", "1")
	env := spark.Env{"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b", mpsLimit: "1=10240MB"}
	exposeGPUs(env, []string{"5"}, false)
	if env["CUDA_VISIBLE_DEVICES"] != "GPU-b" || env[mpsLimit] != "0=10240MB" {
		t.Errorf("got %v", env)
	}
}
