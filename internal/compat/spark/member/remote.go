package member

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// rankResource is the resource whose one address tells the master a worker's rank.
const rankResource = "allot-rank"

// remote gives orders to AllotMaster. An order is a line on its stdin, and the answer is JSON on its
// descriptor 3, since a JVM may print anything on stdout. The orders are:
//
//	report                       answer with a report
//	launch APP PROFILE WORKER    start an executor of that profile on that worker
//	fail APP REASON              end the application with an error
type remote struct {
	orders  io.Writer
	answers *json.Decoder
}

// report is what the master knows.
type report struct {
	Profiles []profile `json:"profiles"` // each application's are in the order of their ids
	Workers  []worker  `json:"workers"`
}

// profileID names a ResourceProfile. A driver's process may run several applications, one after another.
type profileID struct {
	App string `json:"app"`
	ID  int    `json:"id"`
}

// profile is a ResourceProfile for which Spark has asked for executors.
type profile struct {
	profileID

	Amounts   map[string]int64 `json:"amounts"`
	Target    int              `json:"target"` // it may be below Executors, until those have been idle long enough
	Executors int              `json:"executors"`
	CoresLeft int              `json:"cores_left"` // of the application's spark.cores.max
}

// worker is a Spark worker that has registered.
type worker struct {
	ID   string `json:"id"`
	Rank int    `json:"rank"`
	Busy bool   `json:"busy"` // it has its executor
}

// attachRemote gives cmd its stdin and descriptor 3. The caller closes the latter once cmd has started.
func attachRemote(cmd *exec.Cmd) (*remote, error) {
	orders, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, theirs, err := os.Pipe()
	cmd.ExtraFiles = []*os.File{theirs}
	return &remote{orders, json.NewDecoder(answers)}, err
}

func launchOrder(p profileID, w worker) string {
	return fmt.Sprintf("launch %s %d %s", p.App, p.ID, w.ID)
}

func failOrder(app, reason string) string {
	return fmt.Sprintf("fail %s %s", app, strings.Join(strings.Fields(reason), " "))
}

func (r *remote) report() (report, error) { return r.ask("report") }

func (r *remote) order(orders ...string) error {
	for _, order := range orders {
		if _, err := r.ask(order); err != nil {
			return err
		}
	}
	return nil
}

func (r *remote) ask(order string) (answer report, err error) {
	_, err = fmt.Fprintln(r.orders, order)
	if err == nil {
		err = r.answers.Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("the Spark master has stopped answering: %w", err)
	}
	return answer, nil
}
