//go:build !linux

package term

// bytesToRead is the ioctl FIONREAD of macOS and the BSDs.
const bytesToRead = 0x4004667f
