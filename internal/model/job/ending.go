package job

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// OnDisconnect is what a node that is cut off from its server does with a running attempt.
type OnDisconnect int

// The choices. The first two keep an attempt from ever running beside its replacement.
const (
	PauseOnDisconnect    OnDisconnect = iota // pause it until the server says whether it is still wanted
	StopOnDisconnect                         // stop it when the node's lease ends
	ContinueOnDisconnect                     // let it run, although it may overlap its replacement
)

// GraceAfterLease returns how long after its node's lease has ended an attempt that pauses on
// disconnection may still run, if it is being stopped. The server waits that out.
func GraceAfterLease(grace, lease time.Duration) time.Duration { return min(grace, lease/2) }

// Signal is a warning that a task gets ahead of its end. The zero value is none.
type Signal struct {
	Name   string        // without SIG, such as USR1
	Before time.Duration // how long before the time limit it is sent
}

// defaultSignalBefore is Slurm's, for a signal that names no time.
const defaultSignalBefore = time.Minute

// warningSignals are those that a program can catch, by their numbers on Linux.
var warningSignals = map[string]string{
	"1": "HUP", "2": "INT", "3": "QUIT", "10": "USR1", "12": "USR2", "14": "ALRM", "15": "TERM", "23": "URG", "24": "XCPU",
}

// ParseSignal reads a signal's name or number, with an optional time after an @: USR1@90s.
// A time with no unit is in seconds, as it is for Slurm.
func ParseSignal(text string) (Signal, error) {
	name, before, timed := strings.Cut(text, "@")
	name, before = strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG"), strings.TrimSpace(before)
	signal := Signal{Before: defaultSignalBefore}
	for number, known := range warningSignals {
		if name == number || name == known {
			signal.Name = known
		}
	}
	if signal.Name == "" {
		return Signal{}, fmt.Errorf("%q is not a warning such as USR1@90s: choose USR1, USR2, TERM, INT, HUP, QUIT, ALRM, URG or XCPU", text)
	}
	if !timed {
		return signal, nil
	}
	if _, err := strconv.ParseUint(before, 10, 64); err == nil {
		before += "s"
	}
	var err error
	signal.Before, err = ParseDuration(before)
	return signal, err
}

// String returns what ParseSignal reads, or nothing for no signal.
func (s Signal) String() string {
	if s.Name == "" {
		return ""
	}
	return s.Name + "@" + FormatDuration(s.Before)
}

// CancelledBy comes before the user's name in the note of a job, or an attempt, that a user has cancelled.
const CancelledBy = "cancelled by "
