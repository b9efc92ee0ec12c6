package tasklog

import (
	"cmp"
	"os"

	"github.com/allot/allot/internal/model/job"
)

// Spooled is a log in a worker's spool.
type Spooled struct {
	ID    job.AttemptID
	Owner string
	Sent  int64 // the offset up to which the log has been sent to the server
}

// TrimSpool keeps a worker's logs within budget, by removing whole segments. It first removes the
// segments that have been sent to the server, which loses nothing. Only then does it remove unsent
// output, the oldest of the user who has the most. A log's last segment always stays, since it is being
// written.
func (f Folder) TrimSpool(budget int64, logs []Spooled) (err error) {
	var (
		sent   []string
		unsent Holdings[string]
		total  int64
	)
	for _, log := range logs {
		starts, failure := f.log(log.ID).starts()
		err = cmp.Or(err, failure)
		for i, start := range starts {
			path := f.log(log.ID).segment(start)
			size := fileSize(path)
			total += size
			switch {
			case size == 0:
			case i == len(starts)-1:
				unsent.Pin(log.Owner, size)
			case i+2 < len(starts) && starts[i+2] <= log.Sent: // one segment is kept in hand, since it may still be on its way
				sent = append(sent, path)
			default:
				unsent.Add(log.Owner, path, size)
			}
		}
	}
	if total <= budget {
		return err
	}
	for _, path := range append(sent, unsent.Take(budget)...) {
		err = cmp.Or(err, os.RemoveAll(path))
	}
	return err
}

// fileSize returns what a file takes on disk, or zero if it is not there.
func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return inBlocks(info.Size())
}
