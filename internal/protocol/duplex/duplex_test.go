package duplex

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

// plug is one side of a link that breaks after so many frames, and loses those on their way.
type plug struct {
	in, out chan *allotv1.Frame
	broken  chan struct{}
	snap    func()
	left    int
}

func newLink(frames int) (a, b *plug) {
	there, back, broken := make(chan *allotv1.Frame, 8), make(chan *allotv1.Frame, 8), make(chan struct{})
	snap := sync.OnceFunc(func() { close(broken) })
	return &plug{back, there, broken, snap, frames}, &plug{there, back, broken, snap, frames}
}

func (p *plug) Close() { p.snap() }

func (p *plug) Send(frame *allotv1.Frame) error {
	select {
	case p.out <- frame:
		return nil
	case <-p.broken:
		return io.ErrClosedPipe
	}
}

func (p *plug) Receive() (*allotv1.Frame, error) {
	p.left--
	if p.left == 0 {
		p.snap()
	}
	select {
	case frame := <-p.in:
		return frame, nil
	case <-p.broken:
		return nil, io.ErrClosedPipe
	}
}

const forEver = -1

func join(a, b *End, frames int) {
	near, far := newLink(frames)
	go b.Run(far) //nolint:errcheck // a's says the same
	_ = a.Run(near)
}

func TestNothingIsLostOrRepeatedAcrossBrokenLinks(t *testing.T) {
	for seed := range uint64(6) {
		ends := []*End{New(0), New(1 << 40)}
		var all sync.WaitGroup
		for i, from := range ends {
			var sent, got [2][]byte
			all.Go(func() {
				source := rand.NewChaCha8([32]byte{byte(seed), byte(i)})
				random := rand.New(source)
				for range 300 {
					data, to := make([]byte, random.IntN(1<<random.IntN(18))), random.IntN(2)
					_, _ = source.Read(data)
					sent[to] = append(sent[to], data...)
					from.Put(to == 1, data)
					_ = from.AwaitRoom()
				}
				from.Finish(7)
			})
			all.Go(func() {
				p, err := ends[1-i].Read()
				for ; err == nil && !p.EOF; p, err = ends[1-i].Read() {
					if p.Stderr {
						got[1] = append(got[1], p.Data...)
					} else {
						got[0] = append(got[0], p.Data...)
					}
				}
				if err != nil || p.ExitCode != 7 || !bytes.Equal(got[0], sent[0]) || !bytes.Equal(got[1], sent[1]) {
					t.Errorf("seed %d: got %d and %d bytes, code %d and %v", seed, len(got[0]), len(got[1]), p.ExitCode, err)
				}
			})
		}
		go func() { all.Wait(); ends[0].Close(HangUp{Message: "done"}) }()
		for random := rand.New(rand.NewPCG(seed, 0)); ends[1].Err() == nil; {
			join(ends[0], ends[1], 1+random.IntN(30))
		}
		all.Wait()
		if ends[1].Err().Error() != "done" {
			t.Errorf("seed %d: closed with %v", seed, ends[1].Err())
		}
	}
}

func TestReadingTheEndAcknowledgesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 { // the reader and the sender wake in either order
			a, b := New(0), New(0)
			go join(a, b, forEver)
			go b.Read() //nolint:errcheck // a sees the outcome
			synctest.Wait()
			a.Finish(0)
			synctest.Wait()
			if left := a.Unconsumed(); left != 0 {
				t.Errorf("%d offsets were never acknowledged", left)
			}
			a.Close(HangUp{})
		}
	})
}

func TestAWriterWaitsForTheReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := New(0), New(0)
		go join(a, b, forEver)
		written := 0
		go func() {
			for err := error(nil); err == nil; _, err = a.Write(make([]byte, MaxData)) {
				written += MaxData
			}
		}()
		synctest.Wait()
		if written != Window {
			t.Errorf("%d bytes were written to nobody", written)
		}
		_, _ = b.Read()
		synctest.Wait()
		if written != Window {
			t.Errorf("%d bytes were written while the first were being consumed", written)
		}
		_, _ = b.Read()
		synctest.Wait()
		if written != Window+MaxData {
			t.Errorf("%d bytes were written after the first had been consumed", written)
		}
		b.Close(HangUp{})
	})
}

func TestWhatWasSentBeforeAHangUpIsStillRead(t *testing.T) {
	a, b := New(0), New(0)
	a.Put(false, []byte("last words"))
	a.Close(Failure(errors.New("gone")))
	join(a, b, forEver)
	var got bytes.Buffer
	if _, err := b.WriteTo(&got); got.String() != "last words" || CauseOf(err) != allotv1.HangUpCause_HANG_UP_CAUSE_FAILED {
		t.Errorf("got %q and %v", &got, err)
	}
}

func FuzzAPeerCannotOverfillAnEnd(f *testing.F) {
	f.Add(int64(0), int64(5), uint32(5), int64(99), false)
	f.Add(int64(0), int64(0), uint32(Window+1), int64(-1), false)
	f.Add(int64(1<<63-1), int64(1<<63-1), uint32(2), int64(0), true)
	f.Add(int64(9), int64(3), uint32(9), int64(0), false)
	f.Fuzz(func(t *testing.T, start, offset int64, size uint32, acknowledged int64, eof bool) {
		e := New(0)
		e.Put(false, []byte("kept"))
		_ = e.take(&allotv1.Frame{Offset: start})
		err := e.take(&allotv1.Frame{Offset: offset, Data: make([]byte, size%(2*Window)), Acknowledged: acknowledged, Eof: eof})
		if held := e.in.len(); held < 0 || held > Window || err == nil && offset > start || e.out.len() < 0 || e.out.len() > 4 {
			t.Errorf("it holds %d and %d bytes: %v", held, e.out.len(), err)
		}
		e.Close(HangUp{})
		_, _ = e.WriteTo(io.Discard)
	})
}

func TestABacklogTakesFewFrames(t *testing.T) {
	a := New(0)
	for range Window / (64 << 10) {
		a.Put(false, make([]byte, 64<<10))
	}
	if pieces := len(a.out.pieces); pieces != Window/MaxData {
		t.Errorf("a window is in %d pieces", pieces)
	}
}
