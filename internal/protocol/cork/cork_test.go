package cork

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// recorder is a connection that notes its writes.
type recorder struct {
	net.Conn

	got   []byte
	sizes []int
	err   error
}

func (r *recorder) Write(data []byte) (int, error) {
	r.got, r.sizes = append(r.got, data...), append(r.sizes, len(data))
	return len(data), r.err
}

func TestRecordsGoTogetherAndInOrder(t *testing.T) {
	const full = fullRecord
	for name, test := range map[string]struct{ records, atOnce, later []int }{
		"small ones":      {[]int{1, 40}, []int{1, 40}, nil},
		"a large write":   {[]int{full, full, 9, 5}, []int{2*full + 9, 5}, nil},
		"a full last one": {[]int{full, full}, nil, []int{2 * full}},
		"a long run":      {slices.Repeat([]int{full}, maxPending/full+1), []int{maxPending}, []int{full}},
		"no record":       {[]int{full, 2 * maxPending}, []int{full, 2 * maxPending}, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sent bytes.Buffer
			under := new(recorder)
			c := &conn{Conn: under}
			for _, size := range test.records {
				if _, err := io.CopyBuffer(io.MultiWriter(c, &sent), io.LimitReader(rand.Reader, int64(size)), make([]byte, size)); err != nil {
					t.Fatal(err)
				}
			}
			c.mu.Lock()
			atOnce := slices.Clone(under.sizes)
			c.mu.Unlock()
			time.Sleep(maxDelay)
			synctest.Wait()
			if !slices.Equal(atOnce, test.atOnce) || !slices.Equal(under.sizes[len(atOnce):], test.later) || !bytes.Equal(under.got, sent.Bytes()) {
				t.Errorf("%s: wrote %v at once, and %v in all", name, atOnce, under.sizes)
			}
		})
	}
}

func TestALostRecordFailsTheNextWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		under := &recorder{err: io.ErrClosedPipe}
		c := Conn(under)
		_, _ = c.Write(make([]byte, fullRecord))
		time.Sleep(maxDelay)
		synctest.Wait()
		if _, err := c.Write([]byte("next")); !errors.Is(err, io.ErrClosedPipe) || len(under.sizes) != 1 {
			t.Errorf("wrote %v: %v", under.sizes, err)
		}
	})
}
