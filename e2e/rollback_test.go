package e2e

import (
	"syscall"
	"testing"
)

// Here even the note of the highest job number goes back, as when a whole machine is restored.
func TestAClientIsNotJoinedToAnotherJobOfItsNumber(t *testing.T) {
	s := newSandbox(t)
	stop := func(server *process) {
		server.signal(syscall.SIGTERM)
		server.exits(0)
	}
	stop(s.startServer())
	database, tally := s.read("home/allot.db"), s.read("home/last-job")
	server := s.startServer()
	s.startWorker("n", "--declare", "cpus=4")
	following := s.start("run", "sh", "-c", "echo first; "+hold).says("first")
	following.signal(syscall.SIGSTOP)
	stop(server)

	s.write("home/allot.db", database)
	s.write("home/last-job", tally)
	s.startServer()
	if got := s.allot("run", "echo", "second") + s.allot("logs", "1"); got != "second\nsecond\n" {
		t.Errorf("the new job 1 printed %q", got)
	}
	following.signal(syscall.SIGCONT)
	if following.exits(125).says("job 1 has been lost").stdout() != "first\n" {
		t.Errorf("the client of the old job 1: %s", following)
	}
}
