//go:build integration

package e2e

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

// startSlurm starts a one-node Slurm, and returns its daemons' pids. It needs root, and
// Debian's slurmctld, slurmd, slurm-client and munge. Whatever the calling goroutine
// starts from then on is in a network of its own, with nothing but loopback.
func (s *sandbox) startSlurm(moreConf string) []int {
	runtime.LockOSThread() // for good, so that the thread and its namespaces end with the goroutine
	s.check(os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET|unix.CLONE_NEWUTS)))
	s.check(unix.Sethostname([]byte("localhost")))
	s.launch(s.peer("ip", "link", "set", "lo", "up")).exits(0)
	// Slurm resolves no name while 127.0.0.1 is the only address.
	s.launch(s.peer("ip", "address", "add", "127.0.0.2/8", "dev", "lo")).exits(0)

	for gpu := range 4 {
		s.check(unix.Mknod(s.path(fmt.Sprint("gpu", gpu)), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3)))) // as /dev/null
	}
	s.write("gres.conf", "Name=gpu File="+s.path("gpu[0-3]")+"\nName=shard Count=400\n")
	s.write("slurm.conf", strings.ReplaceAll(slurmConf, "{dir}", s.dir)+moreConf)
	s.write("munge.key", rand.Text()+rand.Text())
	s.check(os.Mkdir(s.path("state"), 0o700))
	s.check(os.Mkdir(s.path("spool"), 0o700))
	s.env = append(s.env, "SLURM_CONF="+s.path("slurm.conf"))

	munge := s.launch(s.peer("munged", "--foreground", "--force", "--num-threads=10", "--socket="+s.path("munge.sock"),
		"--key-file="+s.path("munge.key"), "--pid-file="+s.path("munge.pid"), "--seed-file="+s.path("munge.seed")))
	s.await("munged", func() bool { return s.read("munge.pid") != "" })
	controller := s.launch(s.peer("slurmctld", "-D"))
	s.await("slurmctld", func() bool { return s.peer("scontrol", "ping").Run() == nil })
	node := s.launch(s.peer("slurmd", "-D", "-N", "n1"))
	if !await(func() bool {
		state, _ := s.peer("sinfo", "--noheader", "--format=%t").Output()
		return string(state) == "idle\n"
	}) {
		s.Fatalf("Slurm's node never became idle: %s\n%s", controller, node)
	}
	return []int{munge.Process.Pid, controller.Process.Pid, node.Process.Pid}
}
