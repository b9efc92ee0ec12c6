package term

import "golang.org/x/sys/unix"

// bytesToRead is the ioctl FIONREAD.
const bytesToRead = unix.TIOCINQ
