package client

import (
	"time"

	"github.com/allot/allot/internal/protocol/wire"
)

// WorkerFiles returns the service through which a worker moves tasks' files. Unlike sessions, its calls
// share a connection.
func (c *Client) WorkerFiles() wire.WorkerFileServiceClient {
	route := newRoute(c.Address)
	route.transport.IdleConnTimeout = 10 * time.Second // most workers have nothing to move for hours
	if len(c.Address.Hosts) > 0 {
		route.pingAfter(15*time.Second, 15*time.Second)
	}
	return wire.NewWorkerFileServiceClient(route, baseURL)
}
