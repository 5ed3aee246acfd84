package upstream

import (
	"strings"
	"testing"

	"jobpass/internal/secret"
)

func TestALongSecretIsFoundAmongTextsThatStartLikeIt(t *testing.T) {
	key := strings.Repeat("a", 2*quickSearch) + "b"
	got := needlesOf([]secret.Value{secret.New(key)}).text("aaa" + key + key[:quickSearch+1] + " " + key)
	stars := strings.Repeat("*", len(key))
	if want := "aaa" + stars + key[:quickSearch+1] + " " + stars; got != want {
		t.Errorf("got %s", got)
	}
}
