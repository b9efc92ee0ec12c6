package supervise

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/proc"
)

// Rendezvous ports lie above most services, and below Kubernetes' node ports.
const (
	firstPort = 15000
	lastPort  = 29999
)

// ephemeralPorts returns the range from which the kernel gives ports to connections. It is read once,
// since every task with a GPU needs a port.
var ephemeralPorts = sync.OnceValues(func() (low, high int) {
	_, _ = fmt.Sscan(proc.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"), &low, &high) // an unknown range is empty
	return low, high
})

// reservePort chooses a port that is free now. No other supervisor on this host, of any user, will
// choose it until the reservation is closed.
func reservePort() (port int32, reservation *os.File, err error) {
	low, high := ephemeralPorts()
	// The kernel may hand a port in its own range to any connection, so those are a last resort.
	const count = lastPort - firstPort + 1
	start := rand.N(count)
	for _, ephemeral := range []bool{false, true} {
		for i := range count {
			port := firstPort + (start+i)%count
			if ephemeral != (low <= port && port <= high) || port == torchrunPort || port == torchPort {
				continue
			}
			reservation, err = reserve(port)
			if err == nil {
				return int32(port), reservation, nil
			}
		}
	}
	return 0, nil, BlameNode(fmt.Errorf("no port from %d to %d is free for the gang: %w", firstPort, lastPort, err))
}

// PyTorch's defaults, which programs outside allot are likely to take.
const (
	torchrunPort = 29400
	torchPort    = 29500
)

func reserve(port int) (*os.File, error) {
	// An abstract name needs no shared folder, lives in the port's own network
	// namespace, and goes with its holder.
	reservation, err := bind(unix.AF_UNIX, &unix.SockaddrUnix{Name: "@allot-port-" + strconv.Itoa(port)})
	if err != nil {
		return nil, err
	}
	// One socket tries the port in both families, unless the host has no IPv6.
	probe, err := bind(unix.AF_INET6, &unix.SockaddrInet6{Port: port})
	if err != nil && !errors.Is(err, unix.EADDRINUSE) {
		probe, err = bind(unix.AF_INET, &unix.SockaddrInet4{Port: port})
	}
	probe.Close() // does nothing if it is nil
	if errors.Is(err, unix.EADDRINUSE) {
		reservation.Close()
		return nil, err
	}
	return reservation, nil
}
