package device

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/lazy"
)

// xid is an error that NVIDIA's driver has written to the kernel's log.
type xid struct {
	bus    string // the card's PCI address, without its function
	code   int
	pid    int // or Unknown
	detail string
}

// xidRecord matches a record of /dev/kmsg. On a card in MIG mode, the slice follows the address.
var xidRecord = lazy.Regexp(`^[^;]*;NVRM: Xid \((?:PCI:)?([[:xdigit:]]+:[[:xdigit:]]{2}:[[:xdigit:]]{2})[^)]*\): (\d{1,4}),` +
	` *(?:pid=([^,]*), *)?(?:name=[^,]*, *)?(.*)`)

func parseXids(records string) (xids []xid) {
	for line := range strings.Lines(records) {
		if m := xidRecord().FindStringSubmatch(line); m != nil {
			xids = append(xids, xid{bus: busID(m[1] + ".0"), code: parseNumber(m[2]), pid: parseNumber(m[3]), detail: strings.TrimSpace(m[4])})
		}
	}
	return xids
}

// These are the Xids, grouped by the immediate action that NVIDIA's Xid catalogue gives for them.
var (
	// For these, the action is to reset the card, restart the machine, or check its power cables.
	fatalXids = []int{46, 54, 62, 64, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158}
	// These are a double-bit error in memory and a failed NVLink. The card is reset once the work that
	// survived is done.
	drainingXids = []int{48, 74}
	// These follow another Xid or a kill, or only report on upkeep.
	incidentalXids = []int{45, 63, 92, 93, 106, 107, 121, 157, 160, 161, 162, 163, 164, 165}
	// These are the commonest of a program's own faults. The driver's text for them is mostly registers.
	programXids = map[int]string{
		13: "an exception in a kernel, such as an index out of range",
		31: "an access to a bad address",
		43: "a fault in the program",
	}
)

const (
	containedXid = 94  // a memory error that ended one program, and left the card sound
	recoveryXid  = 154 // the driver's recovery action has changed
	// Each of NVLink 5's errors says whether it is fatal.
	firstLinkXid, lastLinkXid = 144, 150
)

var newAction = lazy.Regexp(`to 0x[[:xdigit:]]+ \(([^)]*)\)`)

// meaning returns what x does to its card's health, and whether the card is to blame for a task that fails.
func (x xid) meaning() (health Health, ofCard bool) {
	says := "the kernel's log has " + x.String()
	fatalLink := firstLinkXid <= x.code && x.code <= lastLinkXid && slices.Contains(strings.Fields(x.detail), "Fatal")
	switch {
	case slices.Contains(fatalXids, x.code) || fatalLink:
		return Health{Fault: says, AwaitsReset: true}, true
	case slices.Contains(drainingXids, x.code):
		return Health{Drain: says, AwaitsReset: true}, true
	case x.code == recoveryXid:
		health = healthAfter(x.action())
		return health, health != Health{}
	}
	return Health{}, x.code == containedXid
}

// action returns the recovery action that x announces, if it does.
func (x xid) action() string {
	if m := newAction().FindStringSubmatch(x.detail); m != nil && x.code == recoveryXid {
		return m[1]
	}
	return ""
}

func (x xid) String() string {
	if cause, known := programXids[x.code]; known {
		return fmt.Sprintf("Xid %d (%s)", x.code, cause)
	}
	return fmt.Sprintf("Xid %d (%.100s)", x.code, x.detail)
}

// xidTimeout is how long an Xid withdraws a card of which the driver itself says nothing. The log does
// not record a reset, so after that the card is tried again.
const xidTimeout = 10 * time.Minute

// loggedHealth is what the kernel's log has said of one card.
type loggedHealth struct {
	health Health
	until  time.Time
	// confirmed is set once the driver has reported the fault too. The driver will then also show when it
	// is over.
	confirmed bool
}

// add takes in an Xid, and returns the event that it is, if any.
func (l *loggedHealth) add(x xid, now time.Time) (events []Event) {
	health, ofCard := x.meaning()
	switch {
	case x.action() == "None":
		*l = loggedHealth{}
	case health != Health{}:
		l.health, l.until = l.health.or(health), now.Add(xidTimeout)
	}
	if !ofCard && (x.code == recoveryXid || slices.Contains(incidentalXids, x.code)) {
		return nil
	}
	return []Event{{What: x.String(), PID: x.pid, OfCard: ofCard}}
}

// join returns a card's health, given what the driver says of it now.
func (l *loggedHealth) join(reported Health, now time.Time) Health {
	well := reported == Health{}
	if well && (l.confirmed || now.After(l.until)) {
		*l = loggedHealth{}
	}
	l.confirmed = l.health != Health{} && (l.confirmed || reported.Fault != "" || reported.AwaitsReset)
	return reported.or(l.health)
}

// kernelLog reads the records that come after it was opened.
type kernelLog struct {
	fd      int
	partial string // the start of a line, from a file that stands for the log
}

// openKernelLog opens the log at its end. That needs CAP_SYSLOG where kernel.dmesg_restrict is set.
func openKernelLog() (*kernelLog, error) {
	path := sysPath("dev/kmsg")
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	log := &kernelLog{fd: fd}
	if _, err := unix.Seek(fd, 0, io.SeekEnd); err != nil {
		log.close()
		return nil, fmt.Errorf("seek %s: %w", path, err)
	}
	return log, nil
}

func (k *kernelLog) close() { _ = unix.Close(k.fd) } // it was only read

// xids returns the Xids that were logged since the last call. It never waits.
func (k *kernelLog) xids() (xids []xid) {
	const (
		longestRecord = 8 << 10
		mostReads     = 100_000 // so that a flood cannot hold up the watch
	)
	buffer := make([]byte, longestRecord)
	for range mostReads {
		n, err := unix.Read(k.fd, buffer)
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR) {
			continue // EPIPE says that unread records were overwritten
		}
		if n <= 0 {
			break
		}
		text := k.partial + string(buffer[:n])
		end := strings.LastIndexByte(text, '\n') + 1
		xids = append(xids, parseXids(text[:end])...)
		k.partial = text[end:min(len(text), end+longestRecord)]
	}
	return xids
}
