package tasklog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"sync"
)

const (
	headerSize = 17
	maxRecord  = headerSize + MaxChunk
)

// castagnoli is the table for CRC-32C. It is made on first use, since making it would slow every start
// of the binary.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// buffers is shared by all logs, so that a server with many open logs needs no buffer for each.
var buffers = sync.Pool{New: func() any { return new([maxRecord]byte) }}

// encode writes c, of at most MaxChunk bytes, into buf.
func encode(buf *[maxRecord]byte, c Chunk) []byte {
	record := buf[:headerSize+len(c.Data)]
	binary.LittleEndian.PutUint64(record[4:], uint64(c.Offset))
	binary.LittleEndian.PutUint32(record[12:], uint32(len(c.Data)))
	record[16] = 0
	if c.Stderr {
		record[16] = 1
	}
	copy(record[headerSize:], c.Data)
	binary.LittleEndian.PutUint32(record, crc32.Checksum(record[4:], castagnoli()))
	return record
}

// decode returns the record that b begins with, if that record is complete and its checksum is right.
func decode(b []byte) (c Chunk, ok bool) {
	if len(b) < headerSize {
		return Chunk{}, false
	}
	size := headerSize + int64(binary.LittleEndian.Uint32(b[12:]))
	if size > int64(len(b)) || binary.LittleEndian.Uint32(b) != crc32.Checksum(b[4:size], castagnoli()) {
		return Chunk{}, false
	}
	c = Chunk{Offset: int64(binary.LittleEndian.Uint64(b[4:])), Stderr: b[16] == 1, Data: b[headerSize:size]}
	return c, c.Offset >= 0 && c.End() > c.Offset
}

// scan passes each valid record from position on to visit. It returns the position of the first record
// that is not valid, or for which visit returned false. visit must not keep a chunk's data.
func scan(file io.ReaderAt, position int64, visit func(Chunk) bool) (int64, error) {
	buf := buffers.Get().(*[maxRecord]byte)
	defer buffers.Put(buf)
	for {
		n, err := file.ReadAt(buf[:], position)
		if err != nil && !errors.Is(err, io.EOF) {
			return position, err
		}
		rest := buf[:n]
		for c, ok := decode(rest); ok; c, ok = decode(rest) {
			if !visit(c) {
				return position, nil
			}
			size := headerSize + len(c.Data)
			rest = rest[size:]
			position += int64(size)
		}
		if n < len(buf) || len(rest) == n {
			return position, nil
		}
	}
}
