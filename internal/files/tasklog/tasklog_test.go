package tasklog

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/allot/allot/internal/base/expect"
)

func drain(t rapid.TB, r *Reader) (chunks []Chunk) {
	t.Helper()
	defer r.Close()
	for {
		before := r.Offset()
		c, err := r.Next()
		if errors.Is(err, io.EOF) {
			return chunks
		}
		if err != nil || c.Offset < before || len(c.Data) == 0 || len(c.Data) > MaxChunk {
			t.Fatalf("after offset %d: %d bytes at %d, %v", before, len(c.Data), c.Offset, err)
		}
		chunks = append(chunks, c)
	}
}

func diskUse(t rapid.TB, f Folder) (files int, size int64) {
	expect.OK(t, filepath.Walk(f.Path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			files++
			size += info.Size()
		}
		return err
	}))
	return files, size
}

// pattern is output whose every byte tells its offset and stream.
func pattern(offset int64, size int, stderr bool) Chunk {
	c := Chunk{offset, stderr, make([]byte, size)}
	for i := range c.Data {
		c.Data[i] = byte((offset + int64(i)) % 127)
		if stderr {
			c.Data[i] += 128
		}
	}
	return c
}

func TestLogKeepsItsStartAndEnd(t *testing.T) {
	f := Folder{Path: t.TempDir(), Limit: MinLimit}
	rapid.Check(t, func(t *rapid.T) {
		expect.OK(t, f.Remove(7))
		appender, follower := f.Appender(7), f.Reader(7, 0)
		var written []Chunk
		var end, followed int64
		for range rapid.IntRange(1, 30).Draw(t, "writes") {
			c := pattern(end, rapid.IntRange(1, 700).Draw(t, "size"), rapid.Bool().Draw(t, "stderr"))
			written, end = append(written, c), c.End()
			if rapid.Bool().Draw(t, "restart") {
				expect.OK(t, appender.Close())
				appender = f.Appender(7)
			}
			expect.OK(t, appender.Append(pattern(c.Offset, len(c.Data)/2, c.Stderr)))
			expect.OK(t, appender.Append(c))
			expect.OK(t, appender.Append(rapid.SampledFrom(written).Draw(t, "repeat")))
			for _, c := range drain(t, follower) {
				followed += int64(len(c.Data))
			}
		}
		expect.OK(t, appender.Close())
		if followed != end {
			t.Fatalf("a reader that kept up saw %d of %d bytes", followed, end)
		}
		_, size := diskUse(t, f)
		if size > f.Limit {
			t.Fatalf("the log takes %d bytes", size)
		}

		from := rapid.Int64Range(0, end-1).Draw(t, "from")
		for _, from := range []int64{0, from} {
			next, gaps := from, 0
			for i, c := range drain(t, f.Reader(7, from)) {
				if !bytes.Equal(c.Data, pattern(c.Offset, len(c.Data), c.Stderr).Data) {
					t.Fatalf("wrong data at %d", c.Offset)
				}
				if c.Offset > next {
					gaps++
					if from == 0 && i == 0 || size < f.Limit*3/4 {
						t.Fatalf("a gap at %d in a log of %d bytes", next, size)
					}
				}
				next = c.End()
			}
			if next != end || gaps > 1 {
				t.Fatalf("read from %d to %d of %d, with %d gaps", from, next, end, gaps)
			}
		}
	})
}

func TestGapsAndStreams(t *testing.T) {
	f := Folder{Path: t.TempDir()}
	a := f.Appender(1)
	defer a.Close()
	expect.OK(t, a.Append(Chunk{}))
	if files, _ := diskUse(t, f); files != 0 {
		t.Errorf("a silent attempt has %d files", files)
	}
	for _, c := range []Chunk{{0, false, []byte("a")}, {1, false, []byte("b")}, {2, true, []byte("c")}, {9, true, []byte("d")}} {
		expect.OK(t, a.Append(c))
	}
	want := []Chunk{{0, false, []byte("ab")}, {2, true, []byte("c")}, {9, true, []byte("d")}}
	if diff := cmp.Diff(want, drain(t, f.Reader(1, 0))); diff != "" {
		t.Error(diff)
	}
	if a.Append(Chunk{-1, false, []byte("x")}) == nil {
		t.Error("a negative offset was accepted")
	}
}

func TestTornRecordIsSentAgain(t *testing.T) {
	f := Folder{Path: t.TempDir()}
	want := []Chunk{pattern(0, 10, false), pattern(10, 10, true)}
	for cut := range int64(2 * (headerSize + 10)) {
		for range 2 {
			a := f.Appender(1)
			expect.OK(t, errors.Join(a.Append(want[0]), a.Append(want[1]), a.Close()))
			if diff := cmp.Diff(want, drain(t, f.Reader(1, 0))); diff != "" {
				t.Fatalf("cut at %d: %s", cut, diff)
			}
			expect.OK(t, os.Truncate(string(f.log(1)), cut))
		}
	}
}

func TestReadingDuringWrites(t *testing.T) {
	f := Folder{Path: t.TempDir(), Limit: 2 << 20}
	const size, writes = 3000, 500
	done := make(chan error, 1)
	go func() {
		a := f.Appender(1)
		var err error
		for i := range int64(writes) {
			err = errors.Join(err, a.Append(pattern(i*size, size, false)))
		}
		done <- errors.Join(err, a.Close())
	}()
	r := f.Reader(1, 0)
	var got []byte
	for writing := true; writing; {
		writing = len(done) == 0
		for _, c := range drain(t, r) {
			got = append(got, c.Data...)
		}
	}
	expect.OK(t, <-done)
	if !bytes.Equal(got, pattern(0, size*writes, false).Data) {
		t.Errorf("read %d bytes of %d, or wrong ones", len(got), size*writes)
	}
}

// FuzzDamagedLog checks that whatever a file holds, it can be read and added to.
func FuzzDamagedLog(fuzz *testing.F) {
	record := encode(new([maxRecord]byte), pattern(3, 5, true))
	fuzz.Add(record)
	fuzz.Add(append(bytes.Clone(record), make([]byte, 40)...))
	fuzz.Add(bytes.Repeat(record, 20))
	f := Folder{Path: fuzz.TempDir(), Limit: MinLimit}
	fuzz.Fuzz(func(t *testing.T, content []byte) {
		path := string(f.log(1))
		expect.OK(t, errors.Join(f.Remove(1), os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)))
		r := f.Reader(1, 0)
		drain(t, r)
		want := pattern(r.Offset(), 1, false)
		a := f.Appender(1)
		expect.OK(t, errors.Join(a.Append(want), a.Close()))
		if diff := cmp.Diff([]Chunk{want}, drain(t, r)); diff != "" {
			t.Error(diff)
		}
	})
}
