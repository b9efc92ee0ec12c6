package cli

import (
	"fmt"
	"math"
	"strconv"

	"github.com/allot/allot/internal/model/resource"
)

// brief rounds an amount down to thousandths, for a table.
func brief(amount resource.Amount) string {
	amount += resource.One / 100_000 // so that three thirds, each rounded down, make 1
	return (amount - amount%(resource.One/1000)).String()
}

// briefMemory rounds a large size down to a tenth of a GiB, for a table.
func briefMemory(size resource.MiB) string {
	if size < 1024 {
		return size.String()
	}
	return strconv.FormatFloat(float64(size*10/1024)/10, 'f', -1, 64) + "Gi"
}

// roughly returns a size in a few digits, or a dash for one that was not measured.
func roughly(size resource.MiB) string {
	switch {
	case size == 0:
		return "-"
	case size < 10<<10 || size%1024 == 0:
		return size.String()
	}
	return fmt.Sprintf("%.1fGi", float64(size)/1024)
}

// amountOf recovers the exact amount behind a number of the API.
func amountOf(number float64) resource.Amount {
	return resource.Amount(math.Round(number * float64(resource.One)))
}

func jsonResourceName(name resource.Name) string {
	if name == resource.Memory {
		return "memory_mib"
	}
	return string(name)
}
