// Package pgtest runs a throw-away PostgreSQL for tests, on a private socket.
package pgtest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// SocketName is the name of the socket within its folder.
	SocketName = ".s.PGSQL.5432"
	// nobody runs PostgreSQL in place of root, which it refuses.
	nobody = 65534
)

// Server is a PostgreSQL that ends with its test.
type Server struct {
	// Dir holds the socket.
	Dir string

	tb        testing.TB
	programs  string
	process   *exec.Cmd
	databases atomic.Int64
}

// Start returns once the server answers. It fails the test if PostgreSQL is not installed.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s := &Server{tb: tb}
	initdb, err := exec.LookPath("initdb")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb, err = debian[len(debian)-1], nil
	}
	s.check(err)
	s.programs = filepath.Dir(initdb)
	s.Dir, err = os.MkdirTemp("", "allot-pg-") //nolint:usetesting // a test's own folder is closed to other users, and too long for a socket
	s.check(err)
	tb.Cleanup(func() {
		s.Crash()
		s.check(os.RemoveAll(s.Dir))
	})
	if os.Geteuid() == 0 {
		s.check(os.Chown(s.Dir, nobody, nobody))
	}
	if output, err := s.command("initdb", "--no-sync", "--auth=trust", "--username=admin", "--encoding=UTF8", "--locale=C").CombinedOutput(); err != nil {
		tb.Fatalf("initdb: %v\n%s", err, output)
	}
	s.Restart()
	s.Exec(s.url("admin", "postgres"), "CREATE ROLE allot LOGIN")
	return s
}

func (s *Server) check(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.programs, program), args...)
	cmd.Dir, cmd.Env = s.Dir, []string{"PGDATA=" + filepath.Join(s.Dir, "data")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

// Restart starts a server that is not running, and returns once it answers.
func (s *Server) Restart() {
	s.tb.Helper()
	log, err := os.Create(filepath.Join(s.Dir, "log"))
	s.check(err)
	defer log.Close()
	s.process = s.command("postgres", "-k", s.Dir, "--listen_addresses=", "--shared_buffers=32MB")
	s.process.Stderr = log
	s.check(s.process.Start())
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		c, err := pgx.Connect(context.Background(), s.url("admin", "postgres"))
		if err == nil {
			s.check(c.Close(context.Background()))
			return
		}
		if time.Now().After(deadline) {
			logged, _ := os.ReadFile(log.Name())
			s.tb.Fatalf("PostgreSQL never answered: %v\n%s", err, logged)
		}
	}
}

// Crash ends the server with no checkpoint, so that it recovers at the next start.
func (s *Server) Crash() {
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT)
		_ = s.process.Wait()
		s.process = nil
	}
}

// Replicate copies the server's data as it is now, and returns what promotes that replica
// in the server's place. Both break all connections.
func (s *Server) Replicate() (failOver func()) {
	s.tb.Helper()
	data, replica := filepath.Join(s.Dir, "data"), filepath.Join(s.Dir, "replica")
	s.Crash()
	s.check(exec.Command("cp", "-a", data, replica).Run())
	s.Restart()
	return func() {
		s.Crash()
		s.check(os.RemoveAll(data))
		s.check(os.Rename(replica, data))
		s.check(os.WriteFile(filepath.Join(data, "standby.signal"), nil, 0o644))
		s.Restart()
		s.Exec(s.url("admin", "postgres"), "SELECT pg_promote()")
	}
}

// Dump runs pg_dump on a database, and returns what restores that dump over it.
func (s *Server) Dump(url string) (restore func()) {
	s.tb.Helper()
	run := func(program string, args ...string) {
		if output, err := s.command(program, append(args, "--dbname", url)...).CombinedOutput(); err != nil {
			s.tb.Fatalf("%s: %v\n%s", program, err, output)
		}
	}
	run("pg_dump", "--format=custom", "--file=dump")
	return func() { run("pg_restore", "--clean", "dump") }
}

// NewDatabase returns the URL of an empty database, for an owner with no privileges.
func (s *Server) NewDatabase() string {
	s.tb.Helper()
	name := fmt.Sprint("db", s.databases.Add(1))
	s.Exec(s.url("admin", "postgres"), "CREATE DATABASE "+name+" OWNER allot")
	return s.url("allot", name)
}

// Exec runs SQL in the database at a URL.
func (s *Server) Exec(url, statements string) {
	s.tb.Helper()
	ctx := context.Background()
	c, err := pgx.Connect(ctx, url)
	s.check(err)
	defer c.Close(ctx)
	_, err = c.Exec(ctx, statements)
	s.check(err)
}

func (s *Server) url(user, database string) string {
	return fmt.Sprintf("postgres://%s@/%s?port=5432&host=%s", user, database, url.QueryEscape(s.Dir))
}
