package jobs

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// memberVariable makes the test binary act as a gang's member.
const memberVariable = "E2E_MEMBER"

// meet is a member of a gang of two. Rank 0 listens on the gang's port and tells
// its job to whoever calls; rank 1 checks that it has reached its own gang.
func meet() error {
	address := net.JoinHostPort(os.Getenv("MASTER_ADDR"), os.Getenv("MASTER_PORT"))
	job := os.Getenv("ALLOT_JOB")
	if os.Getenv("RANK") == "0" {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		if err := os.WriteFile("ports/"+os.Getenv("MASTER_PORT"), nil, 0o600); err != nil {
			return err
		}
		conn, err := listener.Accept()
		if err == nil {
			_, err = io.WriteString(conn, job)
		}
		return err
	}
	harness.Await(func() bool { _, err := os.Stat("released"); return err == nil })
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	if answer, err := io.ReadAll(conn); string(answer) != job {
		return fmt.Errorf("job %s reached job %q (%w)", job, answer, err)
	}
	return nil
}

func TestEachGangHasAPortOfItsOwn(t *testing.T) {
	const gangs = 20
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus="+strconv.Itoa(2*gangs))
	s.Check(os.Mkdir(s.Path("ports"), 0o700))
	self, err := os.Executable()
	s.Check(err)

	// A port that allot has chosen before is one that it might choose again.
	candidate := strings.TrimSpace(s.Allot("run", "--gang", "--tasks", "1", "printenv", "MASTER_PORT"))
	if occupant, err := net.Listen("tcp", "127.0.0.1:"+candidate); err == nil { // or else it is occupied already
		defer occupant.Close()
	}

	for range gangs {
		s.Allot("run", "-d", "--gang", "--tasks", "2", "--env", memberVariable+"=1", self)
	}
	s.Await("all gangs to listen at once", func() bool { return len(s.List("ports")) == gangs })
	s.Release()
	s.Allot("wait", fmt.Sprintf("2-%d", gangs+1))
}
