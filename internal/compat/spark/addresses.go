package spark

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/allot/allot/internal/model/resource"
)

// SplitAddresses reads a comma-separated list, which may end in a comma. The
// result is never nil.
func SplitAddresses(list string) ([]string, error) {
	list = strings.TrimSpace(list)
	if list == "" {
		return []string{}, nil
	}
	addresses := strings.Split(strings.TrimSuffix(list, ","), ",")
	for i, address := range addresses {
		addresses[i] = strings.TrimSpace(address)
		if strings.ContainsFunc(addresses[i], unicode.IsSpace) || strings.ContainsAny(address, `;"'[]`) {
			return nil, fmt.Errorf("%q is not one address: put only commas between addresses, as in 0,1", addresses[i])
		}
	}
	return addresses, checkAddresses(addresses)
}

// checkAddresses refuses a list that is too long, or in which an entry does not name exactly one
// distinct device.
func checkAddresses(addresses []string) error {
	if len(addresses) > resource.MaxNodeDevices {
		return fmt.Errorf("%d addresses are more than the limit of %d", len(addresses), resource.MaxNodeDevices)
	}
	seen := map[string]bool{}
	for _, address := range addresses {
		bare := strings.TrimSpace(address)
		switch {
		case bare == "":
			return fmt.Errorf("the address %q is empty", address)
		case strings.Contains(address, ","):
			return fmt.Errorf("the address %q holds a comma: list each address by itself", address)
		case strings.ContainsFunc(address, unicode.IsControl):
			return fmt.Errorf("the address %q holds a control character", address)
		case seen[bare]:
			return fmt.Errorf("the address %q is listed twice", bare)
		}
		seen[bare] = true
	}
	return nil
}
