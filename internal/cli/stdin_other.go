//go:build !linux

package cli

// bytesToRead is the ioctl FIONREAD of macOS and the BSDs.
const bytesToRead = 0x4004667f
