package inside

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
)

func TestASignatureIsAskedForAgainUnlessTheKeyRefused(t *testing.T) {
	var asked atomic.Int32
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch asked.Add(1) {
		case 1:
			http.Error(w, "Bad Gateway", http.StatusBadGateway)
		case 2:
			_, _ = io.Copy(w, r.Body)
		default:
			http.Error(w, "jobpass: the commit cannot be signed", http.StatusServiceUnavailable)
		}
	}))
	defer gateway.Close()
	t.Setenv("JOBPASS_GATEWAY", gateway.URL)
	t.Setenv("JOBPASS_PASS", "dummy")
	commit := filepath.Join(t.TempDir(), "commit")
	if err := os.WriteFile(commit, []byte("a commit"), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{"-Y", "sign", commit}

	err := Sign(t.Context(), args)
	if echoed, _ := os.ReadFile(commit + ".sig"); err != nil || string(echoed) != "a commit" {
		t.Errorf("the second request had %q: %v", echoed, err)
	}
	if err := Sign(t.Context(), args); err == nil || asked.Load() != 3 {
		t.Errorf("got %v after %d requests", err, asked.Load())
	}
}
