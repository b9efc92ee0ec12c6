package device

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
)

// paths are the ways through PCIe that `nvidia-smi topo -m` names, the worst first.
var paths = []string{"SYS", "NODE", "PHB", "PXB", "PIX"}

// perLane is the quality that each lane of a direct link adds. It is above that of any way through
// PCIe.
const perLane = 10

// DescribeLink returns a link's quality in words.
func DescribeLink(link resource.Link) string {
	if link.Quality >= perLane {
		return fmt.Sprintf("direct, x%d", link.Quality/perLane)
	}
	return "PCIe, " + paths[link.Quality]
}

// linkQuality returns the quality of an entry in the matrix. That is zero for the worst way, and for an
// unknown one.
func linkQuality(entry string) int {
	if bonded, ok := strings.CutPrefix(entry, "NV"); ok {
		return perLane * min(max(parseNumber(bonded), 0), 1000)
	}
	return max(slices.Index(paths, entry), 0)
}

var (
	underlining = lazy.Regexp(`\x1b\[[0-9;]*m`)
	gpuLabel    = lazy.Regexp(`^GPU(\d+)$`)
)

// parseTopology reads the matrix of `nvidia-smi topo -m`, whose columns begin with
// its GPUs. It returns the links between the indices that have ordinals.
func parseTopology(text string, ordinals map[int]string) (links []resource.Link) {
	var columns []int
	done := map[[2]int]bool{}
	for line := range strings.Lines(underlining().ReplaceAllString(text, "")) {
		cells := strings.Fields(line)
		var indices []int
		for _, cell := range cells {
			m := gpuLabel().FindStringSubmatch(cell)
			if m == nil {
				break
			}
			indices = append(indices, parseNumber(m[1]))
		}
		if columns == nil {
			columns = indices
			continue
		}
		if len(indices) != 1 || len(cells) <= len(columns) {
			continue
		}
		for i, to := range columns {
			from, quality := indices[0], linkQuality(cells[1+i])
			if pair := [2]int{from, to}; from < to && quality > 0 && ordinals[from] != "" && ordinals[to] != "" && !done[pair] {
				links, done[pair] = append(links, resource.Link{A: ordinals[from], B: ordinals[to], Quality: quality}), true
			}
		}
	}
	return links
}
