package supervise

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// openPseudoTerminal opens a terminal whose master supports deadlines, which those of the usual
// libraries do not.
func openPseudoTerminal() (master, slave *os.File, err error) {
	master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, BlameNode(err)
	}
	var number uint32
	control(master, func(fd int) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		err = cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			modes.Iflag |= unix.IUTF8
			_ = unix.IoctlSetTermios(fd, unix.TCSETS, modes) // without it, backspace erases single bytes
		}
	})
	if err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		master.Close()
		return nil, nil, BlameNode(err)
	}
	return master, slave, nil
}
