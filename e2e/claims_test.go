package e2e

import (
	"slices"
	"syscall"
	"testing"
)

// newHostOfFourGPUs returns a sandbox with a server, whose workers claim two GPUs each.
func newHostOfFourGPUs(t *testing.T) (s *sandbox, workerFlags []string) {
	s = newSandbox(t)
	s.write("gpus", `#!/bin/sh
		echo '{"name": "gpu", "addresses": ["0", "1", "2", "3"]}'`)
	s.write("spark.conf", "spark.worker.resource.gpu.amount 2\nspark.worker.resource.gpu.discoveryScript ./gpus\n")
	s.startServer()
	return s, []string{"--properties-file", "spark.conf"}
}

// addresses returns those of the named devices on the nodes, sorted.
func (s *sandbox) addresses(device string, nodes ...string) (addresses []string) {
	for _, node := range nodes {
		for _, d := range s.node(node).Devices[device] {
			addresses = append(addresses, d.Address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

func TestWorkersOnOneHostDivideItsDevices(t *testing.T) {
	s, flags := newHostOfFourGPUs(t)
	all := []string{"0", "1", "2", "3"}
	a, b := s.startWorker("a", flags...), s.startWorker("b", flags...)
	if got := s.addresses("gpu", "a", "b"); !slices.Equal(got, all) {
		t.Errorf("a and b have %q", got)
	}
	s.start(append([]string{"worker", "--node-name", "c"}, flags...)...).exits(1).says(`held by node "a"`).says(`held by node "b"`)

	a.crash()
	c := s.startWorker("c", flags...)
	if got := s.addresses("gpu", "b", "c"); !slices.Equal(got, all) {
		t.Errorf("b and c have %q", got)
	}

	b.signal(syscall.SIGTERM)
	c.signal(syscall.SIGINT)
	b.exits(0)
	c.exits(0)
	if left := s.list("claims"); len(left) > 0 {
		t.Errorf("clean exits left %v", left)
	}
}

func TestKilledWorkersBusyDevicesStayClaimedUntilItsTasksEnd(t *testing.T) {
	s, flags := newHostOfFourGPUs(t)
	a := s.startWorker("a", flags...)
	s.allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; "+hold)
	s.awaitPid("pid")
	a.crash()

	greedy := slices.Concat([]string{"run", "--local", "--conf", "spark.worker.resource.gpu.amount=4"}, flags, []string{"--gpu", "4", "true"})
	waiting := s.start(greedy...).says(`tasks still running on node "a"`)
	s.release()
	waiting.exits(0)
}

func TestUncoordinatedWorkersKeepEverything(t *testing.T) {
	s, flags := newHostOfFourGPUs(t)
	s.write("resources.json", `[{"id": {"componentName": "spark.worker", "resourceName": "fpga"}, "addresses": ["f1", "f2", "f3"]}]`)
	flags = append(flags, "--resources-file", "resources.json",
		"--conf", "spark.worker.resource.fpga.amount=1", "--conf", "spark.resources.coordinate.enable=false")
	for _, name := range []string{"a", "b"} {
		s.startWorker(name, flags...)
		if gpus, fpgas := s.addresses("gpu", name), s.addresses("fpga", name); len(gpus) != 4 || len(fpgas) != 3 {
			t.Errorf("%s has GPUs %q and FPGAs %q", name, gpus, fpgas)
		}
	}
	if claims := s.list("claims"); len(claims) > 0 {
		t.Errorf("claims: %v", claims)
	}
}
