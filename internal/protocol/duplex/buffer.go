package duplex

import (
	"cmp"
	"slices"
)

const (
	// pieceCost is about the memory that a piece takes beside its data.
	pieceCost = 64
	// minSlab is the smallest block of memory that is allocated for copies of data.
	minSlab = 4 << 10
)

// Piece is a run of bytes from stdout or stderr, or the mark that ends both.
type Piece struct {
	Offset   int64
	Data     []byte
	Stderr   bool
	EOF      bool // the end mark, which has no data but takes one offset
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
	slab       []byte // the block that copies go into; if it is not empty, the last piece ends where it ends
}

// add appends p, which must begin at the buffer's end. The buffer may keep p's data.
func (b *buffer) add(p Piece) {
	if p.EOF || len(p.Data) >= minSlab {
		b.pieces, b.end, b.slab = append(b.pieces, p), p.end(), nil
		return
	}
	b.copyIn(p.Stderr, p.Data)
}

// copyIn adds a copy of data. Writes that follow each other in a slab become one
// piece, so a stream that has fallen behind is sent in few frames.
func (b *buffer) copyIn(stderr bool, data []byte) {
	for len(data) > 0 {
		if len(b.slab) == cap(b.slab) {
			b.slab = make([]byte, 0, min(max(4*len(data), minSlab), MaxData))
		}
		at, n := len(b.slab), min(len(data), cap(b.slab)-len(b.slab))
		b.slab, data = append(b.slab, data[:n]...), data[n:]
		if last := len(b.pieces) - 1; at > 0 && last >= 0 && b.pieces[last].Stderr == stderr {
			b.pieces[last].Data = b.slab[at-len(b.pieces[last].Data):]
		} else {
			b.pieces = append(b.pieces, Piece{Offset: b.end, Stderr: stderr, Data: b.slab[at:]})
		}
		b.end += int64(n)
	}
}

// at returns the piece that holds an offset within the buffer, from that offset on.
func (b *buffer) at(offset int64) Piece {
	i, _ := slices.BinarySearchFunc(b.pieces, offset+1, func(p Piece, end int64) int { return cmp.Compare(p.end(), end) })
	p := b.pieces[i].from(offset)
	p.Data = slices.Clip(p.Data)
	return p
}

// drop discards everything before an offset.
func (b *buffer) drop(offset int64) {
	b.start = max(b.start, min(offset, b.end))
	for len(b.pieces) > 0 && b.pieces[0].end() <= b.start {
		b.pieces[0], b.pieces = Piece{}, b.pieces[1:]
	}
}

func (b *buffer) len() int64 { return b.end - b.start }

func (b *buffer) cost() int64 { return b.len() + pieceCost*int64(len(b.pieces)) }
