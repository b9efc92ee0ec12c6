package supervise

import (
	"bufio"
	"context"
	"errors"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/wire"
)

// Dial returns a link to a stream of the attempt that a supervisor runs.
func (f Folder) Dial(ctx context.Context, id ID, opening *wire.Opening) (duplex.Link, error) {
	socket, err := unixsock.Dial(ctx, f.socket(id))
	if err != nil {
		return nil, err
	}
	if _, err := protodelim.MarshalTo(socket, &wire.Request{Opening: opening}); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return newFrames(newConn(socket)), nil
}

// frames adapts a conn to [duplex.Link]. Unlike conn.send, its Send waits for the peer.
type frames struct {
	*conn

	out []byte
}

func newFrames(c *conn) *frames {
	c.in = bufio.NewReaderSize(c.in, duplex.MaxData+1<<10) // a frame that fits is decoded in place
	return &frames{conn: c}
}

func (f *frames) Send(frame *allotv1.Frame) error {
	f.out = protowire.AppendVarint(f.out[:0], uint64(proto.Size(frame)))
	f.out, _ = proto.MarshalOptions{}.MarshalAppend(f.out, frame) // a frame has no invalid values
	_, err := f.socket.Write(f.out)
	return err
}

func (f *frames) Receive() (*allotv1.Frame, error) {
	frame := new(allotv1.Frame)
	return frame, f.receive(frame)
}

func (f *frames) Close() { f.close() }
