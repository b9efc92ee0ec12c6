package mesos

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// readRecords reads a stream that arrives a byte at a time.
func readRecords(stream []byte) (records []string, err error) {
	r := bufio.NewReader(iotest.OneByteReader(bytes.NewReader(stream)))
	for {
		record, err := readRecord(r)
		if err != nil {
			return records, err
		}
		records = append(records, string(record))
	}
}

func TestReadRecord(t *testing.T) {
	for stream, want := range map[string]struct {
		records []string
		end     string
	}{
		"":                        {nil, "EOF"},
		"2\n{}3\na\nb0\n":         {[]string{"{}", "a\nb", ""}, "EOF"},
		"2\né1":                   {[]string{"é"}, "unexpected EOF"},
		"2\n":                     {nil, "unexpected EOF"},
		"2\na":                    {nil, "unexpected EOF"},
		"-1\n":                    {nil, `the stream has "-1" in place`},
		"<html>\n":                {nil, `the stream has "<html>" in place`},
		"99999999999999999999\n":  {nil, "the stream has"},
		strings.Repeat("0", 5000): {nil, "the stream has"},
		"67108865\n":              {nil, "a record of 67108865 bytes is past the limit of 64 MiB"},
	} {
		if records, err := readRecords([]byte(stream)); !slices.Equal(records, want.records) || !strings.HasPrefix(err.Error(), want.end) {
			t.Errorf("%.30q gave %q and %v, want %v", stream, records, err, want)
		}
	}
}

func FuzzReadRecord(f *testing.F) {
	f.Add([]byte("2\n{}3\na\nb"))
	f.Add([]byte("007\n1234567\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if records, _ := readRecords(data); len(strings.Join(records, ""))+2*len(records) > len(data) {
			t.Errorf("%q gave more than it holds: %q", data, records)
		}
		records, err := readRecords(fmt.Appendf(nil, "%d\n%s%[1]d\n%[2]s", len(data), data))
		if !slices.Equal(records, []string{string(data), string(data)}) || !errors.Is(err, io.EOF) {
			t.Errorf("%q came back as %q and %v", data, records, err)
		}
	})
}
