// Package faultsim is a test: a seeded simulation of a whole cluster under faults.
//
// The core, the server's leader step and the worker's decisions are the real ones, and
// exchange real wire messages. Connections, the database, supervisors, processes
// and clocks are simulated, in one thread. A seed picks the cluster, the queues,
// the workload and the mix of faults, reboots and rollbacks of the database among them.
// After each step the invariants are checked
// against the simulation's own record of processes and disk. Then the faults stop,
// and every job must end.
//
//	go test ./internal/sim/faultsim                                   # 200 seeds
//	go test ./internal/sim/faultsim -run TestFaults -v -seeds 10000
//	go test ./internal/sim/faultsim -run TestFaults -v -seed 17       # one, with its trace
package faultsim
