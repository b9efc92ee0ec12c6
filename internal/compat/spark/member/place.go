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
	loopback       = "127.0.0.1"
	masterPatience = 5 * time.Minute
	pollInterval   = 100 * time.Millisecond
)

// place is where a member and the Spark master are.
type place struct {
	host       string
	masterHost string
	port       string // the master's
	// private is whether the whole gang is on this machine, whose node was given no
	// address for others to reach it by.
	private bool
}

func findPlace() (place, error) {
	hosts := strings.Split(os.Getenv("ALLOT_HOSTS"), ",")
	rank, err := strconv.Atoi(os.Getenv("RANK"))
	if err != nil || rank < 0 || rank >= len(hosts) || hosts[rank] == "" {
		return place{}, errors.New("ALLOT_HOSTS does not list this member's host: the gang is too large")
	}
	machine, _ := os.Hostname()
	return place{
		host: hosts[rank], masterHost: hosts[0], port: os.Getenv("MASTER_PORT"),
		private: os.Getenv("MASTER_ADDR") == loopback && hosts[rank] == machine,
	}, nil
}

func (p place) url(host string) string { return "spark://" + net.JoinHostPort(host, p.port) }

// masterBinding returns the address at which the master and the driver listen.
func (p place) masterBinding() string {
	if p.private {
		return loopback
	}
	return p.host
}

// findMaster waits for the master, and returns its address and the one at which
// this member is to listen. A replacement cannot know where the gang began, so on
// the master's host it tries both of its bindings.
func (p place) findMaster(ctx context.Context) (master, own string, err error) {
	candidates := []string{p.masterHost}
	if p.host == p.masterHost {
		candidates = []string{loopback, p.masterHost}
	}
	// The first round only waits: the port may open between its tries, at an address that both name.
	_, err = p.awaitMaster(ctx, candidates...)
	if err == nil {
		master, err = p.awaitMaster(ctx, candidates...)
	}
	switch {
	case err != nil:
		return "", "", fmt.Errorf("cannot reach the Spark master; check the --host of the driver's worker: %w", err)
	case master == p.masterHost:
		return master, p.host, nil
	default:
		return loopback, loopback, nil
	}
}

// awaitMaster returns the first of hosts at which the master's port comes to be open.
func (p place) awaitMaster(ctx context.Context, hosts ...string) (string, error) {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	for deadline := time.Now().Add(masterPatience); ; {
		var failure error
		for _, host := range hosts {
			conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, p.port))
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
