package workdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// budgeted is a store with the jobs that use it. An archive is named by a letter, which it repeats.
type budgeted struct {
	*testing.T

	store *Store
	bytes int64
	uses  map[Key]Use
	keys  map[string]Key
}

func newBudgeted(t *testing.T, bytes int64) *budgeted {
	return &budgeted{T: t, store: newStore(t), bytes: bytes, uses: map[Key]Use{}, keys: map[string]Key{}}
}

func (b *budgeted) budget() Budget {
	return Budget{b.bytes, func() (map[Key]Use, error) { return b.uses, nil }}
}

func (b *budgeted) upload(user, letter string, size int) error {
	data := []byte(strings.Repeat(letter, size))
	u := Upload{User: user, Digest: Digest(fmt.Sprintf("%x", sha256.Sum256(data))), Size: int64(size), Data: data}
	b.keys[letter] = KeyOf(user, u.Digest)
	if err := b.store.Reserve(b.Context(), u, b.budget()); err != nil {
		return err
	}
	return expect.ErrorOf(b.store.Add(b.Context(), u))
}

func (b *budgeted) submit(user, letter string, size int, live bool) {
	b.Helper()
	expect.OK(b, b.upload(user, letter, size))
	key := b.keys[letter]
	release := expect.Value(b.store.Retain(b.Context(), key))
	b.uses[key] = Use{user, live}
	release()
}

func (b *budgeted) kept() (letters string) {
	for letter := 'a'; letter <= 'z'; letter++ {
		if key, known := b.keys[string(letter)]; known {
			whole, _ := key.paths(b.store.Path)
			if _, err := os.Stat(whole); err == nil {
				letters += string(letter)
			}
		}
	}
	return letters
}

func TestAnUploadTakesItsRoomFromWhoeverHoldsMost(t *testing.T) {
	b := newBudgeted(t, 100)
	b.submit("quiet", "a", 10, false)
	b.submit("noisy", "b", 20, true)
	for _, letter := range []string{"c", "d", "e", "f"} {
		b.submit("noisy", letter, 20, false)
	}
	expect.Equal(t, "after the noisy user's own", b.kept(), "abdef")
	b.submit("quiet", "g", 30, false)
	expect.Equal(t, "after another's", b.kept(), "abefg")

	delete(b.uses, b.keys["f"])
	b.bytes = 90
	expect.OK(t, b.store.Trim(t.Context(), b.budget()))
	expect.Equal(t, "once one has no job", b.kept(), "abeg")
	b.bytes = 1
	expect.OK(t, b.store.Trim(t.Context(), b.budget()))
	expect.Equal(t, "within no budget at all", b.kept(), "b")
}

func TestOneUsersLiveJobsCannotShutOthersOut(t *testing.T) {
	b := newBudgeted(t, 100)
	b.submit("noisy", "a", 25, true)
	expect.OK(t, b.upload("noisy", "b", 25)) // its job may yet come
	if err := b.upload("noisy", "c", 25); !errors.Is(err, ErrNoRoom) {
		t.Errorf("beyond half of the budget: %v", err)
	}
	b.submit("noisy", "a", 25, true) // which takes no more room
	b.submit("quiet", "d", 50, true)
	if err := b.upload("third", "e", 1); !errors.Is(err, ErrNoRoom) {
		t.Errorf("beyond the budget: %v", err)
	}
	expect.Equal(t, "archives", b.kept(), "abd")
}
