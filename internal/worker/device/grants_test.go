package device

import (
	"os"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

func TestIntruders(t *testing.T) {
	const owner, other = 1, 2
	here, elsewhere := resource.Device{Address: "0", Memory: 40000}, resource.Device{Address: "1"}
	for name, c := range map[string]struct {
		share     resource.Amount // the owner's
		gangs     [2]string
		ownerEnds bool
		owned     resource.MiB
		taken     []resource.MiB // by each process of the other
		want      bool
	}{
		"most of the card":                   {share: resource.One / 4, taken: []resource.MiB{28000}, want: true},
		"a bare context":                     {share: resource.One / 4, taken: []resource.MiB{620}},
		"a few":                              {share: resource.One, taken: []resource.MiB{620, 620, 620, 620}},
		"contexts that add up":               {share: resource.One, taken: []resource.MiB{1500, 1500, 1500, 1500, 1500, 1500, 1500}, want: true},
		"an unknown amount":                  {share: resource.One, taken: []resource.MiB{Unknown}},
		"its gang's whole card":              {share: resource.One, gangs: [2]string{"a", "a"}, owned: 9000, taken: []resource.MiB{30000}},
		"the card of a member that finished": {share: resource.One, gangs: [2]string{"a", "a"}, ownerEnds: true, taken: []resource.MiB{30000}},
		"another gang's card":                {share: resource.One, gangs: [2]string{"a", "b"}, taken: []resource.MiB{3000}, want: true},
		"within its gang's share":            {share: resource.One / 4, gangs: [2]string{"a", "a"}, owned: 6000, taken: []resource.MiB{4000}},
		"beyond its gang's share":            {share: resource.One / 4, gangs: [2]string{"a", "a"}, owned: 9000, taken: []resource.MiB{4000}, want: true},
	} {
		given := grants{owner: {[]resource.Device{here}, c.share, c.gangs[0]}, other: {[]resource.Device{elsewhere}, c.share, c.gangs[1]}}
		gangs := gangShares{}
		gangs.update(given)
		if c.ownerEnds {
			delete(given, owner)
			gangs.update(given)
		}
		card := Card{Device: here, Processes: []Process{{Attempt: owner, Memory: c.owned}, {Memory: 1000}}}
		for _, memory := range c.taken {
			card.Processes = append(card.Processes, Process{Attempt: other, Memory: memory})
		}
		if got := intruders(card, given, gangs); len(got) > 1 || (len(got) == 1 && got[0] == other) != c.want {
			t.Errorf("%s: the intruders are %v", name, got)
		}
		gangs.update(nil)
		wantEqual(t, gangShares{}, gangs)
	}
}

func TestIntruderOnACardThatTheNodeDoesNotOffer(t *testing.T) {
	host := installSMI(t, smitest.Cards(2)...)
	t.Setenv(visibleVar, "1")
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	expect.OK(t, w.begin(1, resource.One, 0))
	host.Change(func(s *smitest.State) { s.Cards[0].Processes = []smitest.Process{{PID: os.Getpid(), MiB: 9000}} })
	w.want()
	wantEqual(t, []job.AttemptID{1}, w.last[1].Intruders)
}
