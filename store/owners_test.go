package store

import (
	"fmt"
	"testing"

	"jobpass/store/backend"
)

func TestACrowdSharesTheSearchForDeadOwners(t *testing.T) {
	crowd := make([]backend.Live, 100)
	for i := range crowd {
		crowd[i].Owner = fmt.Sprint(i)
	}
	asked, gone := 0, false
	s := &Store{opts: Options{Dead: func(string) bool { asked++; return gone }}}
	for _, step := range []struct {
		what string
		gone bool
		want int
	}{
		{"the first search", false, len(crowd)},
		{"a later one", false, maxLivingOwners},
		{"one after all have died", true, len(crowd)},
	} {
		asked, gone = 0, step.gone
		if s.deadOwners(crowd); asked != step.want {
			t.Errorf("%s asks after %d owners, want %d", step.what, asked, step.want)
		}
	}
}
