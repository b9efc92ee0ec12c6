package harness

import (
	"crypto/rand"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// slurmConf is one node of four GPUs in hundredths, tuned for speed as Slurm's
// high-throughput guide says: no accounting, no priorities, no delays and quiet logs.
const slurmConf = `ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={dir}/munge.sock
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd.pid
MailProg=/bin/true
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu,shard
SlurmdParameters=config_overrides
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=400 RealMemory=16000 Gres=gpu:4,shard:400
PartitionName=main Nodes=n1 Default=YES State=UP
AccountingStorageType=accounting_storage/none
JobAcctGatherType=jobacct_gather/none
JobCompType=jobcomp/none
PriorityType=priority/basic
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmctldDebug=error
SlurmdDebug=error
`

// IsolateNetwork puts whatever the calling goroutine starts from then on in a network of its own, with
// nothing but loopback. It needs root.
func (s *Sandbox) IsolateNetwork() {
	runtime.LockOSThread() // for good, so that the thread and its namespaces end with the goroutine
	s.Check(os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET|unix.CLONE_NEWUTS)))
	s.Check(unix.Sethostname([]byte("localhost")))
	s.Launch(s.Program("ip", "link", "set", "lo", "up")).Exits(0)
}

// StartSlurm calls IsolateNetwork, starts a one-node Slurm, and returns its daemons' pids. It needs
// Debian's slurmctld, slurmd, slurm-client and munge.
func (s *Sandbox) StartSlurm(moreConf string) []int {
	s.IsolateNetwork()
	// Slurm resolves no name while 127.0.0.1 is the only address.
	s.Launch(s.Program("ip", "address", "add", "127.0.0.2/8", "dev", "lo")).Exits(0)

	for gpu := range 4 {
		s.Check(unix.Mknod(s.Path(fmt.Sprint("gpu", gpu)), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3)))) // as /dev/null
	}
	s.Write("gres.conf", "Name=gpu File="+s.Path("gpu[0-3]")+"\nName=shard Count=400\n")
	s.Write("slurm.conf", strings.ReplaceAll(slurmConf, "{dir}", s.Dir)+moreConf)
	s.Write("munge.key", rand.Text()+rand.Text())
	s.Check(os.Mkdir(s.Path("state"), 0o700))
	s.Check(os.Mkdir(s.Path("spool"), 0o700))
	s.Env = append(s.Env, "SLURM_CONF="+s.Path("slurm.conf"))

	munge := s.Launch(s.Program("munged", "--foreground", "--force", "--num-threads=10", "--socket="+s.Path("munge.sock"),
		"--key-file="+s.Path("munge.key"), "--pid-file="+s.Path("munge.pid"), "--seed-file="+s.Path("munge.seed")))
	s.Await("munged", func() bool { return s.Read("munge.pid") != "" })
	controller := s.Launch(s.Program("slurmctld", "-D"))
	s.Await("slurmctld", func() bool { return s.Program("scontrol", "ping").Run() == nil })
	node := s.Launch(s.Program("slurmd", "-D", "-N", "n1"))
	if !Await(func() bool {
		state, _ := s.Program("sinfo", "--noheader", "--format=%t").Output()
		return string(state) == "idle\n"
	}) {
		s.Fatalf("Slurm's node never became idle: %s\n%s", controller, node)
	}
	return []int{munge.Pid, controller.Pid, node.Pid}
}
