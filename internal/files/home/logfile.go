package home

import "os"

// MaxLogFile is the size at which a file of allot's own messages is rotated.
const MaxLogFile = 10 << 20

// OpenLogFile opens a file of allot's own messages for appending. A file that is full is first renamed
// to PATH.1, which replaces any earlier file of that name.
func OpenLogFile(path string) (*os.File, error) {
	if LogFileIsFull(path) {
		_ = os.Rename(path, path+".1") // messages in a long file are better than none
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// LogFileIsFull reports whether OpenLogFile would rotate a file.
func LogFileIsFull(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() >= MaxLogFile
}
