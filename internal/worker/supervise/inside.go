package supervise

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// insidePatience is how long a supervisor keeps a stream for one of its own processes. Such a link
// breaks only when the process dies.
const insidePatience = 2 * time.Second

// Inside is a process's way to the supervisor of the attempt in which it runs.
type Inside struct {
	Attempt  int64
	Position int // of its node, if the attempt is part of an allocation

	socket string
}

// FindSupervisor returns nil unless this process runs in an attempt, and has a way to its supervisor.
func FindSupervisor() *Inside {
	number, socket, _ := strings.Cut(os.Getenv(taskenv.Supervisor), ":")
	attempt, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return nil
	}
	return &Inside{Attempt: attempt, socket: socket}
}

// FindInside returns nil unless this process runs in an allocation.
func FindInside() *Inside {
	inside := FindSupervisor()
	position, err := strconv.Atoi(os.Getenv(taskenv.AllocationNode))
	if inside == nil || err != nil {
		return nil
	}
	inside.Position = position
	return inside
}

// DialServer returns a connection on which the server answers HTTP/2, and takes each call for one of the
// job's user. Only an allocation, and the leader of an elastic gang, are given one.
func (in *Inside) DialServer(ctx context.Context) (net.Conn, error) {
	return in.dial(ctx, &wire.Request{Relay: in.Attempt})
}

// Open returns a link to a stream of the process's own attempt, which needs no worker and no server.
func (in *Inside) Open(ctx context.Context, opening *allotv1.Opening) (duplex.Link, error) {
	socket, err := in.dial(ctx, &wire.Request{Opening: &wire.Opening{Stream: opening, Patience: durationpb.New(insidePatience)}})
	if err != nil {
		return nil, err
	}
	return newFrames(newConn(socket)), nil
}

func (in *Inside) dial(ctx context.Context, request *wire.Request) (net.Conn, error) {
	socket, err := unixsock.Dial(ctx, in.socket)
	if err != nil {
		return nil, fmt.Errorf("cannot reach this job's supervisor: %w", err)
	}
	if _, err := protodelim.MarshalTo(socket, request); err != nil {
		return nil, errors.Join(fmt.Errorf("this job's supervisor does not listen: %w", err), socket.Close())
	}
	return socket, nil
}
