package supervise

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// maxMessage is far larger than any launch that could run. An oversized launch therefore fails with an
	// explanation, rather than breaking the connection.
	maxMessage = 1 << 30
	// maxRights is the most descriptors that Linux passes at once.
	maxRights = 253
)

// conn carries messages and open files. One goroutine receives. Any may send, and
// is never held up by a peer that does not read.
type conn struct {
	socket *net.UnixConn
	raw    syscall.RawConn
	in     *bufio.Reader
	rights *rightsReader
	limit  int64 // the size of the largest message that it accepts

	mu       sync.Mutex
	outbox   []packet
	finished bool // shut the sending side once the outbox is empty
}

type packet struct {
	data  []byte
	files []*os.File
}

func newConn(c net.Conn) *conn {
	socket := c.(*net.UnixConn)
	raw, _ := socket.SyscallConn() // fails only for a nil connection
	rights := &rightsReader{socket: socket, control: make([]byte, unix.CmsgSpace(4*maxRights))}
	return &conn{socket: socket, raw: raw, in: bufio.NewReader(rights), rights: rights, limit: maxMessage}
}

// newGuardedConn returns a conn for a peer of another user, who may send only small messages and no
// files.
func newGuardedConn(socket net.Conn, limit int64) *conn {
	c := newConn(socket)
	c.limit, c.rights.control = limit, nil // the kernel drops files for which there is no room
	return c
}

func (c *conn) receive(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: c.limit}.UnmarshalFrom(c.in, m)
}

// takeFiles hands over the files that have come so far.
func (c *conn) takeFiles() []*os.File {
	files := c.rights.files
	c.rights.files = nil
	return files
}

// send queues m and some files, which must stay open until they are sent. If they cannot be delivered,
// the sending side is shut.
func (c *conn) send(m proto.Message, files ...*os.File) {
	var frame bytes.Buffer
	_, _ = protodelim.MarshalTo(&frame, m) // these messages have no invalid values
	c.mu.Lock()
	defer c.mu.Unlock()
	flushing := len(c.outbox) > 0
	for ; len(files) > maxRights; files = files[maxRights:] {
		c.outbox = append(c.outbox, packet{[]byte{0}, files[:maxRights]})
	}
	c.outbox = append(c.outbox, packet{frame.Bytes(), files})
	if flushing {
		return
	}
	if err := c.raw.Control(c.flush); err == nil && len(c.outbox) > 0 {
		go c.flushWhenWritable()
	}
}

// backedUp reports whether the peer has fallen behind in reading.
func (c *conn) backedUp() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.outbox) > 0
}

// finish shuts the sending side once everything that is queued has been sent.
func (c *conn) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = true
	_ = c.raw.Control(c.flush) // a closed connection is finished
}

func (c *conn) close() { c.socket.Close() }

func (c *conn) flushWhenWritable() {
	_ = c.raw.Write(func(fd uintptr) bool { // fails only once the connection is closed
		c.mu.Lock()
		defer c.mu.Unlock()
		c.flush(fd)
		return len(c.outbox) == 0
	})
}

// flush writes as much as the socket takes without waiting.
func (c *conn) flush(fd uintptr) {
	for len(c.outbox) > 0 {
		p := &c.outbox[0]
		n, err := unix.SendmsgN(int(fd), p.data, rights(p.files), nil, 0)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			return
		case err != nil:
			c.outbox, c.finished = nil, true
		case n < len(p.data):
			*p = packet{data: p.data[n:]}
		default:
			c.outbox = c.outbox[1:]
		}
	}
	if c.finished {
		_ = c.socket.CloseWrite()
	}
}

func rights(files []*os.File) []byte {
	if len(files) == 0 {
		return nil
	}
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	return unix.UnixRights(fds...)
}

// rightsReader reads a socket's bytes, and sets aside the files that come with them.
type rightsReader struct {
	socket  *net.UnixConn
	control []byte
	files   []*os.File
}

func (r *rightsReader) Read(p []byte) (int, error) {
	n, controlled, _, _, err := r.socket.ReadMsgUnix(p, r.control)
	if errors.Is(err, io.EOF) {
		return 0, io.EOF
	} else if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(r.control[:controlled])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // the socket receives no other kind of control message
		for _, fd := range fds {
			r.files = append(r.files, os.NewFile(uintptr(fd), "claim"))
		}
	}
	return n, err
}

// CloseAll closes files, such as the claims that [Folder.Adopt] returns.
func CloseAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// acceptEach calls handle for each connection to a listener, until that is closed.
func acceptEach(listener net.Listener, handle func(net.Conn)) {
	for {
		switch socket, err := listener.Accept(); {
		case err == nil:
			handle(socket)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(time.Second) // out of descriptors, for now
		}
	}
}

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
