package member

import (
	"testing"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/protocol/taskenv"
)

func TestMPSLimitFollowsTheMembersCard(t *testing.T) {
	t.Setenv("LOCAL_RANK", "1")
	env := spark.Env{"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b", taskenv.MPSMemory: "1=10240MB"}
	exposeGPUs(env, []string{"5"}, false)
	if env["CUDA_VISIBLE_DEVICES"] != "GPU-b" || env[taskenv.MPSMemory] != "0=10240MB" {
		t.Errorf("got %v", env)
	}
}
