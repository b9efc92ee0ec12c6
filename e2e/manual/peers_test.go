//go:build integration

package manual

import "testing"

// TestPagesWithPyTorchAndSparkRunAsPrinted needs PyTorch's python and torchrun, and spark-submit, on PATH.
func TestPagesWithPyTorchAndSparkRunAsPrinted(t *testing.T) {
	for _, page := range needPeers {
		t.Run(page, func(t *testing.T) { follow(t, page, false) })
	}
}
