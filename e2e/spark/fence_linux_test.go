package spark

import (
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// Behind a fence of its own, a member's card is the only one, so that it is cuda:0, CUDA_VISIBLE_DEVICES=0
// and plain cuda alike.
func TestEachSparkMemberHasAFenceOfItsOwn(t *testing.T) {
	cards := smitest.Cards(3)
	h := harness.NewFencedHost(t, cards...)
	installSparkStandIn(h.Sandbox)
	h.Write("app.py", harness.UntilReleased)
	h.Allot("up", "--declare", "cpus=5", "--declare", "memory=16Gi")
	h.Start(slices.Concat(sparkGPUs, []string{"app.py"})...)
	hosts := map[string]bool{}
	for rank, name := range []string{"Submit-0-1", "Worker-1-1", "Worker-2-1"} {
		p := awaitSpark(h.Sandbox, name)
		own := cards[gpusOf(h.Show("1").Attempts[rank])[0]-'0']
		h.WantOutput("GPU 0: "+own.Model+" (UUID: "+own.UUID+")\n", "exec", "1."+string(rune('0'+rank)), "nvidia-smi", "-L")
		if !strings.Contains(p.Resources, `"addresses":["0"]`) || !slices.Contains(p.Env, "CUDA_VISIBLE_DEVICES=0") {
			t.Errorf("%s has %s, and %q", name, p.Resources, p.Env)
		}
		for _, entry := range p.Env {
			if strings.HasPrefix(entry, "NCCL_HOSTID=") {
				hosts[entry] = true
			}
		}
	}
	if len(hosts) != 3 {
		t.Errorf("to NCCL the three members are the hosts %v", hosts)
	}
}

func TestSparkMembersCanShareAFence(t *testing.T) {
	h := harness.NewFencedHost(t, smitest.Cards(3)...)
	installSparkStandIn(h.Sandbox)
	h.Write("app.py", harness.UntilReleased)
	h.Allot("up", "--declare", "cpus=5", "--declare", "memory=16Gi")
	h.Start(slices.Concat(sparkGPUs, []string{"-c", "spark.allot.shareFence=true", "app.py"})...)
	p := awaitSpark(h.Sandbox, "Worker-2-1")
	listed := h.Allot("exec", "1.2", "nvidia-smi", "-L")
	if own := gpusOf(h.Show("1").Attempts[2]); strings.Count(listed, "\n") != 3 || !strings.Contains(p.Resources, `"addresses":["`+own+`"]`) {
		t.Errorf("the executor with GPU %s has %s, and sees\n%s", own, p.Resources, listed)
	}
}
