package devices

import (
	"slices"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// newHostOfFourGPUs returns a sandbox with a server, whose workers claim two GPUs each.
func newHostOfFourGPUs(t *testing.T) (s *harness.Sandbox, workerFlags []string) {
	s = harness.New(t)
	s.Write("gpus", `#!/bin/sh
		echo '{"name": "gpu", "addresses": ["0", "1", "2", "3"]}'`)
	s.Write("spark.conf", "spark.worker.resource.gpu.amount 2\nspark.worker.resource.gpu.discoveryScript ./gpus\n")
	s.StartServer()
	return s, []string{"--properties-file", "spark.conf"}
}

// addressesOf returns those of the named devices on the nodes, sorted.
func addressesOf(s *harness.Sandbox, device string, nodes ...string) (addresses []string) {
	for _, node := range nodes {
		for _, d := range s.Node(node).Devices[device] {
			addresses = append(addresses, d.Address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

func TestWorkersOnOneHostDivideItsDevices(t *testing.T) {
	s, flags := newHostOfFourGPUs(t)
	all := []string{"0", "1", "2", "3"}
	a, b := s.StartWorker("a", flags...), s.StartWorker("b", flags...)
	if got := addressesOf(s, "gpu", "a", "b"); !slices.Equal(got, all) {
		t.Errorf("a and b have %q", got)
	}
	s.Start(append([]string{"worker", "--node-name", "c"}, flags...)...).Exits(1).Says(`held by node "a"`).Says(`held by node "b"`)

	a.Crash()
	c := s.StartWorker("c", flags...)
	if got := addressesOf(s, "gpu", "b", "c"); !slices.Equal(got, all) {
		t.Errorf("b and c have %q", got)
	}

	b.Signal(syscall.SIGTERM)
	c.Signal(syscall.SIGINT)
	b.Exits(0)
	c.Exits(0)
	if left := s.List("claims"); len(left) > 0 {
		t.Errorf("clean exits left %v", left)
	}
}

func TestKilledWorkersBusyDevicesStayClaimedUntilItsTasksEnd(t *testing.T) {
	s, flags := newHostOfFourGPUs(t)
	a := s.StartWorker("a", flags...)
	s.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; "+harness.UntilReleased)
	s.AwaitPid("pid")
	a.Crash()

	greedy := slices.Concat([]string{"run", "--local", "--conf", "spark.worker.resource.gpu.amount=4"}, flags, []string{"--gpu", "4", "true"})
	waiting := s.Start(greedy...).Says(`tasks still running on node "a"`)
	s.Release()
	waiting.Exits(0)
}

func TestUncoordinatedWorkersKeepEverything(t *testing.T) {
	s, flags := newHostOfFourGPUs(t)
	s.Write("resources.json", `[{"id": {"componentName": "spark.worker", "resourceName": "fpga"}, "addresses": ["f1", "f2", "f3"]}]`)
	flags = append(flags, "--resources-file", "resources.json",
		"--conf", "spark.worker.resource.fpga.amount=1", "--conf", "spark.resources.coordinate.enable=false")
	for _, name := range []string{"a", "b"} {
		s.StartWorker(name, flags...)
		if gpus, fpgas := addressesOf(s, "gpu", name), addressesOf(s, "fpga", name); len(gpus) != 4 || len(fpgas) != 3 {
			t.Errorf("%s has GPUs %q and FPGAs %q", name, gpus, fpgas)
		}
	}
	if claims := s.List("claims"); len(claims) > 0 {
		t.Errorf("claims: %v", claims)
	}
}
