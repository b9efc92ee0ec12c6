package auth

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

var somePin = Pin{Key: [32]byte{1, 2, 3}, Name: OwnName}

func TestATokenAsPeoplePasteIt(t *testing.T) {
	token := NewToken(somePin)
	text := token.Reveal()
	for _, pasted := range []string{text, "\ufeff" + text + "\r\n", strings.ToUpper(text), ` "` + text + `" `, text[:80] + "\n" + text[80:]} {
		got, err := ParseToken(pasted)
		if err != nil || got.ID != token.ID || got.Pin != somePin || !got.Matches(token.Hash()) {
			t.Errorf("%q: %v, %v", pasted, got, err)
		}
	}
	if NewToken(somePin).Matches(token.Hash()) || token.Matches(nil) {
		t.Error("another hash matches")
	}
}

func TestEveryTypoAndCutIsNamed(t *testing.T) {
	text := NewToken(somePin).Reveal()
	for i := len(tokenFamily); i < len(text); i++ {
		damaged := []string{text[:i], text[:i] + text[i+1:], text[:i] + "a" + text[i:]}
		for _, typo := range strings.ReplaceAll("ab27_0", text[i:i+1], "") {
			damaged = append(damaged, text[:i]+string(typo)+text[i+1:])
		}
		for _, text := range damaged {
			if _, err := ParseToken(text); err == nil || !strings.Contains(err.Error(), "mistyped") {
				t.Errorf("%s: %v", text, err)
			}
		}
	}
	if _, err := ParseToken("secret"); !errors.Is(err, ErrNotToken) {
		t.Errorf("some other text: %v", err)
	}
}

func TestPrintingATokenShowsNoSecret(t *testing.T) {
	token := NewToken(somePin)
	printed := fmt.Sprintf("%v %+v %#v", token, *token, token)
	for _, secret := range []string{token.Reveal()[20:40], fmt.Sprint(*token.secret), fmt.Sprintf("%#v", *token.secret)} {
		if strings.Contains(printed, secret) {
			t.Errorf("%s shows %s", printed, secret)
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(NewToken(somePin).Reveal())
	f.Add(NewToken(Pin{Name: "*.example.org"}).Reveal())
	f.Add("allot1__")
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if err != nil {
			if !errors.Is(err, ErrNotToken) && !errors.Is(err, errDamaged) && !errors.Is(err, errFormat) {
				t.Errorf("an error that may repeat the text: %v", err)
			}
			return
		}
		again, err := ParseToken(token.Reveal())
		if err != nil || again.ID != token.ID || again.Pin != token.Pin || !again.Matches(token.Hash()) || token.Pin.Name == "" {
			t.Errorf("%v came back as %v, %v", token, again, err)
		}
	})
}

func TestWithdrawnSecretsAreNotInherited(t *testing.T) {
	t.Setenv(TokenVariable, "t")
	t.Setenv(StoreVariable, "s")
	WithdrawSecrets()
	for name, want := range map[string]string{TokenVariable: "t", StoreVariable: "s"} {
		if _, inherited := os.LookupEnv(name); inherited || Secret(name) != want {
			t.Errorf("%s: inherited %t, and is %q", name, inherited, Secret(name))
		}
	}
}
