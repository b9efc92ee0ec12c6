package supervise

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// maxUnread bounds how much of a report file is read at once, and so how long that takes.
	maxUnread = 32 << 20
	// seamBytes is how much of what has been read is remembered, to tell a file that was appended to from
	// one that was written anew.
	seamBytes = 4 << 10
	// An attempt's history is large and is stored, so it is sent more rarely as the attempt ages.
	maxHistoryPause = 30 * time.Second
)

// reports reads the file to which an attempt appends its numbers. The task creates that file, so one that
// reports nothing costs only a look for it: with each sample, and once at the end. It is safe for
// concurrent use.
type reports struct {
	mu       sync.Mutex
	path     string // empty until the attempt is launched
	finished bool
	user     identity
	output   *output

	recorder *numbers.Recorder // nil until there is a file
	size     int64             // the file's at the last read
	offset   int64             // how far the file has been read
	seam     []byte            // what it held just before offset
	midLine  bool              // offset is within a line that is being skipped
	failure  string            // why the last read failed, which has been noted

	lastAt      time.Time // when the file was last seen to have news; zero if it never had any
	lastSent    bool
	historySent bool
	historyAt   time.Duration // the attempt's age when its history was last sent
}

// watch begins to look for the file.
func (r *reports) watch(path string, user identity, output *output) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.path, r.user, r.output = path, user, output
}

// poll reads what is new in the file.
func (r *reports) poll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.read(false)
}

// finish reads the rest, once the attempt's processes are gone. It reports whether there was a file.
func (r *reports) finish() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.read(true)
	r.finished = true
	return r.recorder != nil
}

// lastReported returns when the attempt last wrote to its file, to within a sample, or the zero time.
func (r *reports) lastReported() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lastAt
}

// all returns all that the attempt has reported, or nil.
func (r *reports) all(attempt int64) *wire.Numbers {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recorder == nil {
		return nil
	}
	return &wire.Numbers{Attempt: attempt, Last: r.recorder.Last(), History: r.recorder.History()}
}

// news returns what the worker should be told of an attempt of the given age, or nil.
func (r *reports) news(attempt int64, age time.Duration) *wire.Numbers {
	r.mu.Lock()
	defer r.mu.Unlock()
	historyDue := !r.historySent && age >= r.historyAt+min(r.historyAt, maxHistoryPause)
	if r.recorder == nil || r.lastSent && !historyDue {
		return nil
	}
	news := &wire.Numbers{Attempt: attempt, Last: r.recorder.Last()}
	r.lastSent = true
	if historyDue {
		news.History, r.historySent, r.historyAt = r.recorder.History(), true, age
	}
	return news
}

func (r *reports) read(final bool) {
	var stat unix.Stat_t
	if r.path == "" || r.finished || unix.Lstat(r.path, &stat) != nil {
		return
	}
	if r.recorder == nil {
		r.recorder = numbers.NewRecorder(r.output.printNote)
	}
	file, size, err := openReportFile(r.path, r.user)
	if err == nil {
		err = r.readNew(file, size, final)
		file.Close()
	}
	if err != nil && err.Error() != r.failure {
		r.failure, r.lastSent = err.Error(), false
		r.recorder.Skip("$ALLOT_REPORT cannot be read: " + r.failure)
	}
}

// openReportFile opens a report file with its user's rights, since the task may have put anything there.
func openReportFile(path string, user identity) (file *os.File, size int64, _ error) {
	err := user.do(func() (err error) {
		file, err = os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		return err
	})
	if errors.Is(err, unix.ELOOP) {
		return nil, 0, errors.New("it is a link")
	} else if err != nil {
		return nil, 0, err
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return file, info.Size(), nil
	}
	file.Close()
	return nil, 0, errors.New("it is not a regular file")
}

// readNew gives the recorder the lines between the offset and size. It leaves a line that is still being
// written, unless the read is the final one.
func (r *reports) readNew(file *os.File, size int64, final bool) error {
	if !bytes.Equal(seamAt(file, r.offset), r.seam) { // the task has overwritten the file, as with >
		r.size, r.offset, r.seam, r.midLine = 0, 0, nil, false
	}
	if size <= r.offset || size == r.size && !final {
		return nil
	}
	r.size, r.lastAt, r.lastSent, r.historySent = size, time.Now(), false, false
	if size-r.offset > maxUnread {
		r.recorder.Skip(fmt.Sprintf("more than %d MiB were written to $ALLOT_REPORT at once, and only the last %[1]d MiB were read", maxUnread>>20))
		r.offset, r.midLine = size-maxUnread, true
	}
	defer func() { r.seam = seamAt(file, r.offset) }()
	lines := bufio.NewReaderSize(io.NewSectionReader(file, r.offset, size-r.offset), numbers.MaxLineBytes+1)
	for {
		line, err := lines.ReadSlice('\n')
		atEnd, tooLong := errors.Is(err, io.EOF), errors.Is(err, bufio.ErrBufferFull)
		switch {
		case err != nil && !atEnd && !tooLong:
			return err
		case r.midLine || len(line) == 0:
		case !atEnd || final:
			r.recorder.Add(line)
		case !r.recorder.AddUnended(line):
			return nil
		}
		r.offset += int64(len(line))
		if atEnd {
			return nil
		}
		r.midLine = tooLong
	}
}

// seamAt returns the last bytes before an offset, or fewer if the file ends earlier.
func seamAt(file *os.File, offset int64) []byte {
	seam := make([]byte, min(offset, seamBytes))
	n, _ := file.ReadAt(seam, offset-int64(len(seam))) // a failure shows as a short seam
	return seam[:n]
}

// tellNumbers tells the worker what the running attempt has newly reported.
func (s *supervisor) tellNumbers() {
	if s.worker == nil || s.worker.backedUp() {
		return
	}
	a := s.attempt
	if news := a.reports.news(a.id, time.Since(a.began)); news != nil {
		s.tell(&wire.Status{Running: a.id, Numbers: news})
	}
}
