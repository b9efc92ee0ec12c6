package client

import (
	"encoding/binary"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/protocol/wire"
)

// prefixBytes is the length of a streamed message's flags and size.
const prefixBytes = 5

// coalescing sends each message of a session together with its prefix. Connect writes
// the two apart, which costs both ends a second frame, TLS record and system call.
type coalescing struct{ connect.HTTPClient }

func (c coalescing) Do(request *http.Request) (*http.Response, error) {
	if request.URL.Path != wire.WorkerServiceSessionProcedure {
		return c.HTTPClient.Do(request)
	}
	whole := *request
	whole.Body = &messageReader{ReadCloser: request.Body}
	return c.HTTPClient.Do(&whole)
}

// messageReader never ends a read between a prefix and its message.
type messageReader struct {
	io.ReadCloser

	left int // the bytes of the current message that are still to be read
}

func (m *messageReader) Read(p []byte) (n int, err error) {
	if m.left == 0 {
		if len(p) <= prefixBytes {
			return 0, io.ErrShortBuffer
		}
		n, err = io.ReadFull(m.ReadCloser, p[:prefixBytes])
		if err != nil {
			return n, err
		}
		m.left = int(binary.BigEndian.Uint32(p[1:]))
		if m.left == 0 {
			return n, nil
		}
	}
	more, err := m.ReadCloser.Read(p[n:min(len(p), n+m.left)])
	m.left -= more
	return n + more, err
}
