package smitest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// InstallKFD writes below root the kernel's files for a CPU and n idle AMD GPUs. GPU i
// is node 9+i, and has the gpu_id 1000+i. XGMI joins 0 and 1, 2 and 3, and so on.
func InstallKFD(tb testing.TB, root string, n int) {
	tb.Helper()
	const nodes = "sys/class/kfd/kfd/topology/nodes/"
	files := map[string]string{"dev/kfd": "", nodes + "0/properties": "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n"}
	for i := range n {
		node, card := fmt.Sprintf("%s%d/", nodes, 9+i), fmt.Sprintf("sys/class/drm/renderD%d/device/", 128+i)
		files[fmt.Sprintf("dev/dri/renderD%d", 128+i)] = ""
		files[node+"gpu_id"] = fmt.Sprintln(1000 + i)
		files[node+"properties"] = fmt.Sprintf("cpu_cores_count 0\nsimd_count 416\ngfx_target_version 90010\ndrm_render_minor %d\nunique_id %d\nlocation_id %d\ndomain 0\n",
			128+i, 0xa0+i, (0x1a+i)<<8)
		files[node+"mem_banks/0/properties"] = "heap_type 1\nsize_in_bytes 68702699520\nflags 0\nwidth 4096\n"
		files[node+"io_links/0/properties"] = fmt.Sprintf("type 2\nnode_from %d\nnode_to 0\nweight 20\n", 9+i)
		files[node+"io_links/1/properties"] = fmt.Sprintf("type 11\nnode_from %d\nnode_to %d\nweight 15\n", 9+i, 9+(i^1))
		files[card+"product_name"], files[card+"mem_info_vram_used"], files[card+"gpu_busy_percent"] = "AMD Instinct MI210\n", "10960896\n", "0\n"
		files[card+"ras/umc_err_count"] = "ue: 0\nce: 0\n"
	}
	for name, text := range files {
		path := filepath.Join(root, name)
		expect.OK(tb, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	}
}

// InstallKernelLog makes a file below root that stands for /dev/kmsg. The function adds an Xid
// of the card with an index, given the driver's text from the Xid's number on.
func InstallKernelLog(tb testing.TB, root string) (log func(card int, text string)) {
	tb.Helper()
	path := filepath.Join(root, "dev/kmsg")
	records := 0
	add := func(message string) {
		records++
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		file, opening := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		_, writing := fmt.Fprintf(file, "4,%d,%d,-;%s\n", records, 1_000_000*records, message)
		expect.OK(tb, errors.Join(err, opening, writing, file.Close()))
	}
	add("nvidia: loading out-of-tree module taints kernel.")
	return func(card int, text string) {
		add(fmt.Sprintf("NVRM: Xid (PCI:%s): %s", strings.TrimSuffix(BusID(card), ".0"), text))
	}
}
