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

// place is where a member and the Spark master are.
type network struct {
	host       string
	masterHost string
	port       string // the master's
	// private is whether the whole gang is on this machine, whose node was given no
	// address for others to reach it by.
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
		host: hosts[rank], masterHost: hosts[0], port: os.Getenv("MASTER_PORT"),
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

// findMaster waits for the master, and returns its address and the one at which
// this member is to listen. A replacement cannot know where the gang began, so on
// the master's host it tries both of its bindings.
func (n network) findMaster(ctx context.Context) (master, own string, err error) {
	candidates := []string{n.masterHost}
	if n.host == n.masterHost {
		candidates = []string{loopback, n.masterHost}
	}
	// The first round only waits: the port may open between its tries, at an address that both name.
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

// awaitMaster returns the first of hosts at which the master's port comes to be open.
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
