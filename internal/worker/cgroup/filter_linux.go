package cgroup

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// instruction is the kernel's struct bpf_insn, on a little-endian machine.
type instruction struct {
	code      uint8
	registers uint8 // the source's number in the upper half, and the destination's in the lower
	offset    int16
	immediate int32
}

// filterCode returns a program that denies at least one character device, and allows all others. The
// kernel passes it a struct bpf_cgroup_dev_ctx, and allows the access if it returns 1.
func filterCode(denied []Device) []instruction {
	const (
		result, context, kind, number, minor = 0, 1, 2, 3, 4 // registers
		kindAt, majorAt, minorAt             = 0, 4, 8       // the context's fields
		kindMask                             = 0xffff        // the upper half has the kind of access
		minorBits                            = 20

		load   = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W
		change = unix.BPF_ALU64
		jump   = unix.BPF_JMP
	)
	code := []instruction{
		{load, context<<4 | kind, kindAt, 0},
		{load, context<<4 | number, majorAt, 0},
		{load, context<<4 | minor, minorAt, 0},
		{change | unix.BPF_AND, kind, 0, kindMask},
		{change | unix.BPF_LSH, number, 0, minorBits},
		{change | unix.BPF_OR | unix.BPF_X, minor<<4 | number, 0, 0},
		{jump | unix.BPF_JNE, kind, int16(len(denied)), unix.BPF_DEVCG_DEV_CHAR},
	}
	verdict := func(allowed int32) []instruction {
		return []instruction{{change | unix.BPF_MOV, result, 0, allowed}, {code: jump | unix.BPF_EXIT}}
	}
	allow, deny := verdict(1), verdict(0)
	for i, d := range denied {
		toDeny := len(denied) - 1 - i + len(allow)
		code = append(code, instruction{jump | unix.BPF_JEQ, number, int16(toDeny), int32(d.Major<<minorBits | d.Minor)})
	}
	return append(append(code, allow...), deny...)
}

func loadFilter(denied []Device) (*os.File, error) {
	code, license := filterCode(denied), new(byte) // a program that calls no helper needs no license
	var pins runtime.Pinner
	defer pins.Unpin()
	pins.Pin(&code[0])
	pins.Pin(license)
	fd, err := bpf(unix.BPF_PROG_LOAD, &struct {
		kind, length  uint32
		code, license uint64
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(code)), uint64(uintptr(unsafe.Pointer(&code[0]))), uint64(uintptr(unsafe.Pointer(license)))})
	if err != nil {
		return nil, fmt.Errorf("loading a device filter: %w", err)
	}
	return os.NewFile(fd, "filter"), nil
}

// replaceFilter attaches a program to a group, and then detaches the former one. Either may be nil. The
// filters of the cgroups above still apply, and a cgroup below can only add to them.
func replaceFilter(group, former, program *os.File) error {
	type attachment struct{ group, program, kind, flags uint32 }
	if program != nil {
		if _, err := bpf(unix.BPF_PROG_ATTACH, &attachment{uint32(group.Fd()), uint32(program.Fd()), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI}); err != nil {
			return fmt.Errorf("attaching a device filter: %w", err)
		}
	}
	if former != nil {
		if _, err := bpf(unix.BPF_PROG_DETACH, &attachment{uint32(group.Fd()), uint32(former.Fd()), unix.BPF_CGROUP_DEVICE, 0}); err != nil {
			return fmt.Errorf("detaching a device filter: %w", err)
		}
	}
	return nil
}

// bpf makes the system call with the first fields of its union bpf_attr.
func bpf[Attr any](command uintptr, attr *Attr) (uintptr, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
		switch errno {
		case 0:
			return result, nil
		case unix.EAGAIN: // a signal has interrupted the verifier
		default:
			return 0, errno
		}
	}
}
