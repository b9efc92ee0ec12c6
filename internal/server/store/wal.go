package store

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math/bits"
	"os"
)

// SQLite reads its write-ahead log up to the first bad frame and drops the rest
// without a word. That is right for a commit torn by a crash, but after damage it
// loses acknowledged work. This file tells the two apart, by the formats at
// sqlite.org/fileformat2.html#the_write_ahead_log and sqlite.org/walformat.html.

const (
	walSuffix    = "-wal"
	indexSuffix  = "-shm"
	syncedSuffix = "-synced" // allot's own file, which counts the commits

	walMagic       = 0x377f0682 // the low bit is set if checksums are big-endian
	walHeaderSize  = 32
	walFrameHeader = 24
)

// walScan is what a log holds. Positions are offsets in bytes.
type walScan struct {
	salt      []byte // marks the frames of the log's present pass through the file
	frameSize int64

	intact     int64 // the end of the unbroken run of good frames
	kept       int64 // the end of the last commit within that run, up to which SQLite reads
	written    int64 // the end of the last frame that has the salt
	lastCommit int64 // the end of the last commit frame that has the salt
	followed   int64 // the end of the last such commit with a frame after it, which proves it synced
}

// checkWAL returns an error if SQLite would drop commits that had been synced,
// and logs it if SQLite will drop the log's torn end.
func checkWAL(database string, log *slog.Logger) error {
	path := database + walSuffix
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() <= walHeaderSize {
		return err
	}
	scan, err := scanWAL(bufio.NewReaderSize(file, 1<<16))
	if err != nil {
		return err
	}
	// A power cut may store a commit's last frame without its first, so a hole in the last commit is
	// damage only if that commit was synced. The log's index says whether it was.
	synced := scan.lastCommit
	if index, err := os.ReadFile(database + indexSuffix); err == nil {
		synced = scan.syncedByIndex(index)
	}
	switch {
	case scan.salt == nil, max(scan.followed, synced) > scan.kept:
		return fmt.Errorf("%s is %w at byte %d, and stored work lay beyond: restore a backup or, to give that work up, copy the folder and run: truncate -s %d %[1]q && rm -f %[5]q %[6]q",
			path, ErrDamaged, scan.intact, scan.kept, database+indexSuffix, database+syncedSuffix)
	case scan.written > scan.kept:
		log.Warn("dropping the torn end of the write-ahead log", "file", path, "from_byte", scan.kept)
	}
	return nil
}

// markInUse marks a database as in use, unless it lacks commits that were synced. The count of commits
// is the only trace of a log that was deleted, or cut together with its index.
//
// A backup, or a copy of a database that was closed, is expected to lack some commits. Its nodes'
// incarnations are forgotten, so that an attempt which has ended since counts as lost rather than as
// never begun.
func (f *sqliteFile) markInUse(ctx context.Context, db *sql.DB) (err error) {
	var id string
	var inUse, isBackup bool
	err = db.QueryRowContext(ctx, "SELECT id, commits, in_use, is_backup FROM store").Scan(&id, &f.commits, &inUse, &isBackup)
	if errors.Is(err, sql.ErrNoRows) {
		return damaged(f.path, "its table store is empty")
	} else if err != nil {
		return err
	}
	var synced int64
	f.synced, synced, err = openCounter(f.path+syncedSuffix, id)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, f.synced.close())
		}
	}()
	if synced > f.commits && inUse && !isBackup {
		return fmt.Errorf("%s is %w, for it lacks %d commits that were synced: put back the whole of %s, restore a backup or, to give that work up, run: rm %q",
			f.path, ErrDamaged, synced-f.commits, f.path+walSuffix, f.path+syncedSuffix)
	}
	if synced > f.commits || isBackup {
		if _, err := db.ExecContext(ctx, "UPDATE nodes SET ledger = ''"); err != nil {
			return err
		}
	}
	if err := f.synced.set(f.commits); err != nil {
		return err
	}
	// What is left in the log of a torn commit would look like damage after the next crash.
	_, err = db.ExecContext(ctx, "UPDATE store SET in_use = TRUE, is_backup = FALSE; PRAGMA wal_checkpoint(TRUNCATE)")
	return err
}

// scanWAL reads a whole log. If its header is bad, the scan is zero.
func scanWAL(r io.Reader) (walScan, error) {
	header := make([]byte, walHeaderSize)
	if _, err := io.ReadFull(r, header); err != nil {
		return walScan{}, err
	}
	magic, pageSize := binary.BigEndian.Uint32(header), binary.BigEndian.Uint32(header[8:])
	sum := walChecksum{bigEndian: magic&1 == 1}
	if magic&^1 != walMagic || pageSize > 1<<16 || bits.OnesCount32(pageSize) != 1 || !sum.add(header[:24]).matches(header[24:]) {
		return walScan{}, nil
	}
	s := walScan{salt: header[16:24], frameSize: walFrameHeader + int64(pageSize), intact: walHeaderSize, kept: walHeaderSize}
	frame := make([]byte, s.frameSize)
	for start := int64(walHeaderSize); ; start += s.frameSize {
		n, err := io.ReadFull(r, frame)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return s, err
		}
		if n >= walFrameHeader && bytes.Equal(frame[8:16], s.salt) {
			s.written, s.followed = start+int64(n), s.lastCommit
			if n == len(frame) && binary.BigEndian.Uint32(frame[4:]) != 0 {
				s.lastCommit = s.written
			}
			if n == len(frame) && start == s.intact && sum.add(frame[:8]).add(frame[walFrameHeader:]).matches(frame[16:]) {
				s.intact, s.kept = s.written, max(s.kept, s.lastCommit)
			}
		}
		if n < len(frame) {
			return s, nil
		}
	}
}

// syncedByIndex returns how far the log had been synced according to its index, which SQLite updates
// after each sync. It returns zero for an index left from an earlier pass through the file.
func (s *walScan) syncedByIndex(index []byte) int64 {
	if len(index) < 40 || !bytes.Equal(index[32:40], s.salt) {
		return 0
	}
	return walHeaderSize + s.frameSize*int64(binary.NativeEndian.Uint32(index[16:]))
}

// walChecksum is SQLite's running checksum, which covers the header and then every frame.
type walChecksum struct {
	bigEndian bool
	a, b      uint32
}

func (c *walChecksum) add(data []byte) *walChecksum {
	for ; len(data) >= 8; data = data[8:] {
		x, y := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
		if c.bigEndian {
			x, y = bits.ReverseBytes32(x), bits.ReverseBytes32(y)
		}
		c.a += x + c.b
		c.b += y + c.a
	}
	return c
}

func (c *walChecksum) matches(stored []byte) bool {
	return c.a == binary.BigEndian.Uint32(stored) && c.b == binary.BigEndian.Uint32(stored[4:])
}
