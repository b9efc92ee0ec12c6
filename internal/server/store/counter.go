package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// counterFile is a count that is kept in a small file outside the database, so that it
// shows when the database has gone back in time. It is written after the commit
// that it counts, and never synced, so it can lag but cannot be ahead.
type counterFile struct {
	file  *os.File
	store string // the id of the store that it counts for
}

// openCounter opens the file, and creates it if need be. The count is zero unless the file was written
// for this store.
func openCounter(path, store string) (_ *counterFile, count int64, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, 0, err
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	if words := strings.Fields(string(text)); len(words) >= 2 && words[0] == store {
		count, _ = strconv.ParseInt(words[1], 10, 64) // what a power cut has spoilt counts as zero
	}
	return &counterFile{file, store}, count, nil
}

// set writes the count. It always writes the same number of bytes, so that only the first write needs
// room on the disk.
func (t *counterFile) set(count int64) error {
	_, err := t.file.WriteAt(fmt.Appendf(nil, "%s %019d\n", t.store, count), 0)
	return err
}

func (t *counterFile) close() error {
	if t == nil {
		return nil
	}
	return t.file.Close()
}
