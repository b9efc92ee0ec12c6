package mesos

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// maxRecord has room for an offer from each of tens of thousands of agents.
const maxRecord = 64 << 20

// readRecord reads one RecordIO record: a decimal length, a newline, and that many
// bytes. It returns io.EOF only between records.
func readRecord(r *bufio.Reader) ([]byte, error) {
	line, err := r.ReadSlice('\n')
	switch {
	case errors.Is(err, io.EOF) && len(line) > 0:
		return nil, io.ErrUnexpectedEOF
	case err != nil && !errors.Is(err, bufio.ErrBufferFull):
		return nil, err
	}
	header := string(line[:len(line)-1])
	length, parseErr := strconv.ParseUint(header, 10, 64)
	switch {
	case err != nil || parseErr != nil:
		return nil, fmt.Errorf("the stream has %.40q in place of a record's length", header)
	case length > maxRecord:
		return nil, fmt.Errorf("a record of %d bytes is past the limit of %d MiB", length, maxRecord>>20)
	}
	record := make([]byte, length)
	_, err = io.ReadFull(r, record)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return record, err
}
