package device

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

func workerWith(gpus int) resource.Request {
	return resource.Request{CPUs: resource.One / 2, Memory: 100}.WithDevice(resource.GPU, resource.Whole(gpus))
}

// offered returns what a provisioned worker has claimed.
func offered(t *testing.T, size resource.Request) addresses {
	t.Helper()
	inventory, err := DiscoverProvisioned(t.Context(), Options{}, size)
	expect.OK(t, err)
	claims, err := inventory.Claim(ClaimOptions{Holder: "borrowed"})
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, claims.Release()) })
	wantEqual(t, size.Vector(), claims.Capacity.Vector())
	return addressesIn(claims.Capacity)
}

func TestProvisionedWorkersThatSeeTheWholeHostShareItOut(t *testing.T) {
	installSMI(t, smitest.Cards(4)...)
	wantEqual(t, addresses{}, offered(t, workerWith(0)))
	wantEqual(t, addresses{"gpu": {"0", "1"}}, offered(t, workerWith(2)))
	wantEqual(t, addresses{"gpu": {"2", "3"}}, offered(t, workerWith(2)))
	_, err := DiscoverProvisioned(t.Context(), Options{}, workerWith(5))
	expect.Error(t, err, "was lent 5 GPUs, but finds 4")
}

func TestProvisionedWorkersThatSeeOnlyTheirOwnClaimNothing(t *testing.T) {
	installSMI(t, smitest.Cards(2)...)
	for range 2 {
		wantEqual(t, addresses{"gpu": {"0", "1"}}, offered(t, workerWith(2)))
	}
}

func TestAProvisionedWorkerWithoutNvidiaSMI(t *testing.T) {
	bareHost(t)
	wantEqual(t, addresses{"gpu": {"0", "1"}, "fpga": {"0"}}, offered(t, workerWith(2).WithDevice("fpga", resource.One)))
	t.Setenv(visibleVar, "2,3")
	wantEqual(t, addresses{"gpu": {"2", "3"}}, offered(t, workerWith(2)))
}
