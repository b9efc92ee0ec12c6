package recovery

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestNumbersOutlastTheServerTheWorkerAndAnAttempt(t *testing.T) {
	c := harness.Cluster{Sandbox: harness.New(t)}
	c.StartWhatIsDown()
	c.Write("train.sh", `await() { until [ -e $1 ]; do sleep 0.05; done; }
		if [ $ALLOT_ATTEMPT = 2 ]; then allot report loss=3 step=3; exit; fi
		allot report loss=9 step=1 warm=1; await second
		allot report loss=5 step=2; await third
		allot report loss=4 step=3 late=1; echo $$ > reported; exit 1`)
	c.Allot("run", "-d", "--retries", "1", "sh", "train.sh")
	c.AwaitShown(",loss,1,9", "results", "1", "--series", "--csv")

	c.KillBoth()
	c.Server = c.StartServer()
	c.AwaitShown(`"values":{"loss":9,"step":1,"warm":1}`, "results", "1", "--json") // from the store, since there is no worker
	c.Write("second", "")
	c.StartWhatIsDown()
	c.AwaitShown(`"values":{"loss":5,"step":2,"warm":1}`, "results", "1", "--json")

	c.KillBoth()
	c.Write("third", "")
	c.AwaitPid("reported")
	c.StartWhatIsDown()
	c.Allot("wait", "1")
	c.WantOutput("stage,task,name,step,value\nmain,0,loss,1,9\nmain,0,loss,2,5\nmain,0,loss,3,3\nmain,0,warm,1,1\nmain,0,late,3,1\n",
		"results", "1", "--series", "--csv")
	c.AwaitShown(`"values":{"late":1,"loss":3,"step":3,"warm":1}`, "results", "1", "--json")
}
