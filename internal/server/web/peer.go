package web

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strings"
)

// PeerUID returns the uid of whoever has the other end of a connection on the
// IPv4 loopback, or nothing if the kernel does not say.
func PeerUID(conn net.Conn) string {
	const established = "01" // a socket that has been closed is listed as root's
	theirs, ours := kernelAddress(conn.RemoteAddr()), kernelAddress(conn.LocalAddr())
	// The table is not read in one step, so it can skip a socket while others come and go.
	for range 3 {
		table, _ := os.ReadFile("/proc/net/tcp")
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); len(f) > 7 && f[1] == theirs && f[2] == ours && f[3] == established {
				return f[7]
			}
		}
	}
	return ""
}

func kernelAddress(address net.Addr) string {
	tcp := address.(*net.TCPAddr)
	return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(tcp.IP.To4()), tcp.Port)
}
