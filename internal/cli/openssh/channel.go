package openssh

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/protocol/duplex"
)

// InShell returns the arguments that run a command line in the task's $SHELL, or else in bash or sh.
func InShell(line string) []string {
	const choose = `for s in "$SHELL" bash sh; do command -v "$s" >/dev/null && exec "$s" -c "$1"; done`
	return []string{"/bin/sh", "-c", choose, "sh", line}
}

// The payloads of RFC 4254.
type (
	terminalRequest struct {
		Term                         string
		Columns, Rows, Width, Height uint32
		Modes                        string
	}
	resizeRequest struct{ Columns, Rows, Width, Height uint32 }
	textRequest   struct{ Text string }
	exitStatus    struct{ Code uint32 }
	portRequest   struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}
)

// errUnread ends a command whose output the client can no longer write.
var errUnread = duplex.HangUp{Message: "broken pipe"}

// session is a channel that runs one command.
type session struct {
	command allotv1.Command
	end     *duplex.End // nil until the command has begun
}

func serveSession(task Task, offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	var s session
	for request := range requests {
		granted, begins := s.take(request)
		_ = request.Reply(granted, nil) // it fails only if the client has left, which ends this loop
		if !begins {
			continue
		}
		s.end, err = task.Open(&allotv1.Opening{Command: &s.command})
		if err != nil {
			s.end = duplex.New(0)
			s.end.Close(duplex.HangUp{Message: client.ErrorText(err)})
		}
		go sendInput(s.end, channel)
		go s.finish(channel)
	}
	if s.end != nil {
		s.end.Close(duplex.HangUp{})
	}
}

// take applies a request, and reports whether it is granted and whether the command is now to begin.
// Variables are refused, since the command has the task's own.
func (s *session) take(request *ssh.Request) (granted, begins bool) {
	var (
		terminal terminalRequest
		size     resizeRequest
		named    textRequest
	)
	switch {
	case request.Type == "window-change" && ssh.Unmarshal(request.Payload, &size) == nil:
		if s.end != nil {
			s.end.Resize(&allotv1.TerminalSize{Columns: size.Columns, Rows: size.Rows})
		}
		return true, false
	case request.Type == "eow@openssh.com" && s.end != nil:
		s.end.Close(errUnread)
		return true, false
	case s.end != nil:
		return false, false
	case request.Type == "pty-req" && ssh.Unmarshal(request.Payload, &terminal) == nil:
		s.command.Terminal, s.command.Term = &allotv1.TerminalSize{Columns: terminal.Columns, Rows: terminal.Rows}, terminal.Term
		return true, false
	case request.Type == "shell":
	case request.Type == "exec" && ssh.Unmarshal(request.Payload, &named) == nil:
		s.command.Args = InShell(named.Text)
	case request.Type == "subsystem" && ssh.Unmarshal(request.Payload, &named) == nil && named.Text == "sftp":
		s.command.Args = []string{"/bin/sh", "-c", `exec "$ALLOT_BIN" ` + SFTPCommand}
	default:
		return false, false
	}
	return true, true
}

// finish passes on the command's output and exit code, and closes the channel. What the client is too
// late for is dropped.
func (s *session) finish(channel ssh.Channel) {
	code, err := sendOutput(channel, s.end)
	if errors.Is(err, errUnread) {
		code = int32(exit.Signalled(syscall.SIGPIPE))
	} else if err != nil {
		fmt.Fprintf(channel.Stderr(), "allot: %v\n", err)
		code = exit.OwnError
	}
	_ = channel.CloseWrite()
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(exitStatus{uint32(code)}))
	_ = channel.Close()
}

// sendInput copies from a channel to a stream, until the client has no more to send.
func sendInput(end *duplex.End, channel ssh.Channel) {
	if _, err := io.Copy(end, channel); err == nil {
		end.Finish(0)
	}
}

// sendOutput copies from a stream to a channel, and returns the exit code with which the stream ends.
func sendOutput(channel ssh.Channel, end *duplex.End) (code int32, _ error) {
	for {
		piece, err := end.Read()
		if err != nil || piece.EOF {
			return piece.ExitCode, err
		}
		var to io.Writer = channel
		if piece.Stderr {
			to = channel.Stderr()
		}
		if _, err := to.Write(piece.Data); err != nil {
			return 0, err
		}
	}
}

// servePort carries a connection of ssh -L, -D or -W.
func servePort(task Task, offer ssh.NewChannel) {
	var to portRequest
	if ssh.Unmarshal(offer.ExtraData(), &to) != nil || !isLoopback(to.Host) || to.Port == 0 || to.Port > math.MaxUint16 {
		_ = offer.Reject(ssh.Prohibited, "allot reaches only the ports of the task's own localhost") // it fails only if the client has left
		return
	}
	end, err := task.Open(&allotv1.Opening{Port: int32(to.Port)})
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, client.ErrorText(err)) // likewise
		return
	}
	defer end.Close(duplex.HangUp{})
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		sendInput(end, channel)
		end.Flush(0)
	}()
	go func() {
		ssh.DiscardRequests(requests) // until the client closes the channel
		<-sent
		end.Close(duplex.HangUp{})
	}()
	if _, err := sendOutput(channel, end); err != nil {
		if duplex.CauseOf(err) == allotv1.HangUpCause_HANG_UP_CAUSE_FAILED {
			task.Note(err)
		}
		return
	}
	_ = channel.CloseWrite() // if the client has left, its input ends too
	select {
	case <-sent:
	case <-end.Done():
	}
}

// isLoopback reports whether a host is the one that a forward reaches.
func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && (address.IsUnspecified() || address == netip.IPv6Loopback() || address.String() == "127.0.0.1")
}
