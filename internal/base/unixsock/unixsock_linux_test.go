package unixsock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestLifeOfASocket(t *testing.T) {
	for name, folder := range map[string]string{"short": "s", "long": strings.Repeat("long", 50)} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), folder, "a.sock")
			if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
				t.Fatal(err)
			}
			killed, err := Listen(path)
			if err != nil {
				t.Fatal(err)
			}
			killed.UnixListener.Close()
			if _, err := Dial(t.Context(), path); !errors.Is(err, syscall.ECONNREFUSED) || !strings.Contains(err.Error(), path) {
				t.Errorf("dialling a stale socket: %v", err)
			}

			l, err := Listen(path)
			if err != nil {
				t.Fatal(err)
			}
			client, err := Dial(t.Context(), path)
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			conn, err := l.AcceptUnix()
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			want := Credentials{os.Getpid(), os.Geteuid(), os.Getegid()}
			if got, err := Peer(conn); err != nil || got != want {
				t.Errorf("Peer = %v, %v; want %v", got, err, want)
			}

			l.Close()
			if _, err := Dial(t.Context(), path); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("dialling a closed socket: %v", err)
			}
		})
	}
}

func TestListenKeepsAnOrdinaryFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(path); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("Listen over a file: %v", err)
	}
}
