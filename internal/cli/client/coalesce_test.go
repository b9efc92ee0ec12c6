package client

import (
	"errors"
	"io"
	"slices"
	"testing"
)

func TestAMessageIsReadWithItsPrefix(t *testing.T) {
	body, writer := io.Pipe()
	go func() {
		for _, piece := range []string{"\x00\x00\x00\x00\x02", "ab", "\x00\x00\x00\x00\x00", "", "\x00\x00\x00\x00\x06", "cdefgh"} {
			_, _ = writer.Write([]byte(piece))
		}
		writer.Close()
	}()
	var reads []string
	reader, buffer := &messageReader{ReadCloser: body}, make([]byte, 8)
	n, err := reader.Read(buffer)
	for ; err == nil; n, err = reader.Read(buffer) {
		reads = append(reads, string(buffer[:n]))
	}
	want := []string{"\x00\x00\x00\x00\x02ab", "\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x06cde", "fgh"}
	if !slices.Equal(reads, want) || !errors.Is(err, io.EOF) {
		t.Errorf("got %q and %v, want %q", reads, err, want)
	}
}
