package harness

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/allot/allot/internal/pool/mesos/mesostest"
)

// Engine describes a Kubernetes, Mesos or Slurm that has four GPUs for a pool.
type Engine struct {
	Pool    string            // the pool's engine, worker and engine's block, as YAML without indent
	Host    string            // at which workers reach this machine; 127.0.0.1 if empty
	Workers func() []string   // the names of those that the engine holds, in any phase
	Evict   func(node string) // takes one away, as the engine's administrator would

	// Where tasks do not see the sandbox, these take the place of [UntilReleased] and [Sandbox.Release].
	Task    []string // the end of `allot run`
	Release func()
}

// StartPool starts a server with one pool, and partition, named lent. Starting a
// server with "--config", "server.yaml" starts it again.
func (s *Sandbox) StartPool(l Engine) *Process {
	s.Helper()
	free, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(l.Host, "127.0.0.1"), "0"))
	s.Check(err)
	s.Check(free.Close())
	if os.Geteuid() == 0 && !strings.Contains(l.Pool, "user: ") { // root must be asked for by name
		l.Pool = strings.NewReplacer("mesos: {", "mesos: {user: root, ", "slurm: {", "slurm: {user: root, ").Replace(l.Pool)
	}
	s.Write("server.yaml", fmt.Sprintf(`listen: "%s"
pools:
  - name: lent
    max_workers: 4
    run_as: worker
    submitters: ["*"]
    idle: 2s
    server_url: "https://%[1]s"
    %s
`, free.Addr(), strings.ReplaceAll(strings.TrimSpace(l.Pool), "\n", "\n    ")))
	return s.StartServer("--config", "server.yaml")
}

// StartMesos starts a stand-in master whose agents run real workers.
func (s *Sandbox) StartMesos(options mesostest.Options) *mesostest.Master {
	options.AgentEnv = slices.DeleteFunc(slices.Clone(s.Env), func(entry string) bool {
		return strings.HasPrefix(entry, "ALLOT_") || strings.HasPrefix(entry, "CUDA_")
	})
	return mesostest.Start(s, options)
}

// StartMesosPool returns a server whose pool has these keys beside its worker.
func (s *Sandbox) StartMesosPool(keys, mesosKeys string) (*Process, *mesostest.Master) {
	s.Helper()
	s.Env = append(s.Env, "FROM_IMAGE=yes")
	master := s.StartMesos(mesostest.Options{})
	s.Env = s.Env[:len(s.Env)-1]
	master.AddAgents(mesostest.Agent{ID: "a", Resources: mesostest.Resources{"cpus": 8, "mem": 8000, "gpus": 4}})
	return s.StartPool(Engine{Pool: fmt.Sprintf("worker: {cpus: 2, memory: 1Gi, gpu: 1}\nmesos: {master: %q, %s}\n%s", master.URL, mesosKeys, keys)}), master
}
