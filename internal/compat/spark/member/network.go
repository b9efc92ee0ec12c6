package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/pace"
)

const (
	loopback      = "127.0.0.1"
	masterTimeout = 5 * time.Minute
	pollInterval  = 100 * time.Millisecond
)

// network holds the addresses of a member and of the Spark master.
type network struct {
	rank       int
	host       string
	masterHost string
	port       string // the master's port
	// private is whether the whole gang is on this machine, and its node was given no address by which
	// others could reach it. Spark then listens only on the loopback.
	private bool
}

func findNetwork() (network, error) {
	hosts := strings.Split(os.Getenv("ALLOT_HOSTS"), ",")
	rank, err := strconv.Atoi(os.Getenv("RANK"))
	if err != nil || rank < 0 || rank >= len(hosts) || hosts[rank] == "" {
		return network{}, errors.New("ALLOT_HOSTS does not list this member's host: the gang is too large")
	}
	machine, _ := os.Hostname()
	return network{
		rank: rank, host: hosts[rank], masterHost: hosts[0], port: os.Getenv("MASTER_PORT"),
		private: os.Getenv("MASTER_ADDR") == loopback && hosts[rank] == machine,
	}, nil
}

func (n network) url(host string) string { return "spark://" + net.JoinHostPort(host, n.port) }

// masterBinding returns the address at which the master and the driver listen.
func (n network) masterBinding() string {
	if n.private {
		return loopback
	}
	return n.host
}

// findMaster waits for the master. It returns the master's address, and the address at which this
// member is to listen. A member that replaces another cannot know whether the gang began as a private
// one, so on the master's host it tries both the loopback and the host's address.
func (n network) findMaster(ctx context.Context) (master, own string, err error) {
	candidates := []string{n.masterHost}
	if n.host == n.masterHost {
		candidates = []string{loopback, n.masterHost}
	}
	// The first round only waits for the master, and its answer is not used. The port may open between two
	// tries, and then the later candidate would win even if both name the same address.
	_, err = n.awaitMaster(ctx, candidates...)
	if err == nil {
		master, err = n.awaitMaster(ctx, candidates...)
	}
	switch {
	case err != nil:
		return "", "", fmt.Errorf("cannot reach the Spark master; check the --host of the driver's worker: %w", err)
	case master == n.masterHost:
		return master, n.host, nil
	default:
		return loopback, loopback, nil
	}
}

// awaitMaster waits until the master's port is open on one of hosts, and returns that host.
func (n network) awaitMaster(ctx context.Context, hosts ...string) (string, error) {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	for deadline := time.Now().Add(masterTimeout); ; {
		var failure error
		for _, host := range hosts {
			conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, n.port))
			if err == nil {
				return host, conn.Close()
			}
			failure = err
		}
		if time.Now().After(deadline) {
			return "", failure
		}
		if !pace.Sleep(ctx, pollInterval) {
			return "", context.Cause(ctx)
		}
	}
}
