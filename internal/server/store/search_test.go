package store

import "testing"

func FuzzSearchTerms(f *testing.F) {
	f.Add("Job 17 #3 17.train.3 root/a ÉTUDE a b c d e f")
	f.Fuzz(func(t *testing.T, search string) {
		terms := SearchTerms(search)
		if len(terms) > maxSearchTerms {
			t.Errorf("%d terms", len(terms))
		}
		for _, term := range terms {
			if term.Job < 0 {
				t.Errorf("%+v names no job", term)
			}
		}
	})
}
