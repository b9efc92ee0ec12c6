package duplex

import (
	"cmp"
	"slices"
)

// pieceCost is about the memory that a piece takes beside its data.
const pieceCost = 64

// Piece is a run of bytes from stdout or stderr, or the end of them all.
type Piece struct {
	Offset   int64
	Data     []byte
	Stderr   bool
	EOF      bool // it has no data, and takes one offset
	ExitCode int32
}

func (p Piece) end() int64 {
	if p.EOF {
		return p.Offset + 1
	}
	return p.Offset + int64(len(p.Data))
}

// from returns the part of p at or after an offset that lies before its end.
func (p Piece) from(offset int64) Piece {
	if offset > p.Offset {
		p.Data, p.Offset = p.Data[offset-p.Offset:], offset
	}
	return p
}

// buffer holds the pieces between two offsets. It never changes a byte that it has handed out.
type buffer struct {
	pieces     []Piece
	start, end int64
}

// add takes over p, which must begin at the buffer's end.
func (b *buffer) add(p Piece) {
	b.end = p.end()
	if n := len(b.pieces); n > 0 && !p.EOF {
		const small = 4 << 10 // larger pieces are not worth copying
		if last := &b.pieces[n-1]; !last.EOF && last.Stderr == p.Stderr && len(p.Data) < small && len(last.Data)+len(p.Data) <= MaxData {
			last.Data = append(last.Data, p.Data...)
			return
		}
	}
	b.pieces = append(b.pieces, p)
}

// at returns what follows an offset within the buffer.
func (b *buffer) at(offset int64) Piece {
	i, _ := slices.BinarySearchFunc(b.pieces, offset+1, func(p Piece, end int64) int { return cmp.Compare(p.end(), end) })
	p := b.pieces[i].from(offset)
	p.Data = slices.Clip(p.Data)
	return p
}

// drop forgets all before an offset.
func (b *buffer) drop(offset int64) {
	b.start = max(b.start, min(offset, b.end))
	for len(b.pieces) > 0 && b.pieces[0].end() <= b.start {
		b.pieces[0], b.pieces = Piece{}, b.pieces[1:]
	}
}

func (b *buffer) len() int64 { return b.end - b.start }

func (b *buffer) cost() int64 { return b.len() + pieceCost*int64(len(b.pieces)) }
