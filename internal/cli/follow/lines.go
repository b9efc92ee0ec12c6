package follow

import "bytes"

// maxHeldLine is how much of an unfinished line is kept back before it is printed as it is.
const maxHeldLine = 1 << 20

// lineWriter passes one stream of one attempt on in whole lines, so that the
// output of many can share a console. A carriage return ends a line too, which
// lets progress meters through.
type lineWriter struct {
	emit   func([]byte)
	prefix []byte // written before each line

	held []byte
	last byte // the last byte that was emitted
	open bool // the start of the present line has been emitted
}

func (w *lineWriter) write(data []byte) {
	end := bytes.LastIndexAny(data, "\r\n") + 1
	if end == 0 && len(w.held)+len(data) >= maxHeldLine {
		end = len(data)
	}
	if end > 0 {
		w.release(append(w.held, data[:end]...))
		w.held = w.held[:0]
	}
	w.held = append(w.held, data[end:]...)
}

// finish ends the present line, if one has begun.
func (w *lineWriter) finish() {
	if len(w.held) > 0 || w.open {
		w.write([]byte("\n"))
	}
}

func (w *lineWriter) release(text []byte) {
	for len(text) > 0 {
		end := len(text)
		if len(w.prefix) > 0 {
			if i := bytes.IndexAny(text, "\r\n"); i >= 0 {
				end = i + 1
			}
			if secondOfPair := w.last == '\r' && text[0] == '\n'; !w.open && !secondOfPair {
				w.emit(w.prefix)
			}
		}
		w.emit(text[:end])
		w.last, text = text[end-1], text[end:]
		w.open = w.last != '\n' && w.last != '\r'
	}
}
