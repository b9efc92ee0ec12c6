// Package proc reads the text files in which Linux describes processes and cgroups.
//
// A process or a cgroup may go at any moment, and kernels differ in the files that they have.
// So a file that cannot be read counts as empty, and a number that is missing as zero.
package proc

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// ReadFile returns the text of the file whose path has these parts.
func ReadFile(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return string(text)
}

// Read returns the text of a file in /proc/PID.
func Read(pid int, file string) string { return ReadFile("/proc", strconv.Itoa(pid), file) }

// Number returns the number at the start of text, after any spaces. It returns zero for
// "max", "unlimited" and -1, which all mean that there is no limit.
func Number(text string) int64 {
	word, _, _ := strings.Cut(strings.TrimSpace(text), " ")
	n, _ := strconv.ParseInt(word, 10, 64)
	return max(n, 0)
}

// Sum adds up the values of some keys, in a file with lines such as "oom_kill 1" or "VmRSS: 12 kB".
// A key includes its colon, if it has one.
func Sum(text string, keys ...string) (total int64) {
	for line := range strings.Lines(text) {
		if end := strings.IndexAny(line, " \t"); end > 0 && slices.Contains(keys, line[:end]) {
			total += Number(line[end:])
		}
	}
	return total
}

// Ints returns the words that are numbers.
func Ints(words []string) (numbers []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// List returns the entries of a folder that are numbers, such as pids or descriptors, in the kernel's order.
func List(dir string) ([]int, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	return Ints(names), err
}
