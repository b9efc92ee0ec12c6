package duplex

import (
	"io"
	"net"
)

// Bridge joins e to a TCP connection, until both directions have finished or either side is gone. It
// closes both. If a hang-up cut the transfer short, it returns the HangUp.
func (e *End) Bridge(conn *net.TCPConn) error {
	sent := make(chan error, 1)
	go func() {
		_, err := io.Copy(e, conn)
		if err == nil {
			e.Finish(0)
		}
		e.Flush(0)
		if err != nil {
			e.Close(HangUp{})
		}
		sent <- err
	}()
	_, err := e.WriteTo(conn)
	if _, hungUp := err.(HangUp); hungUp { //nolint:errorlint // Read does not wrap it
		_ = conn.SetLinger(0) // close with a reset, so that the peer does not take a part for the whole
		_ = conn.Close()
		return err
	}
	// Even if the peer accepts no more data, it may have sent an answer that is still to be passed on.
	_ = conn.CloseWrite()
	select {
	case <-sent:
	case <-e.Done():
	}
	e.Close(HangUp{})
	return conn.Close()
}
