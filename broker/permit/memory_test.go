package permit_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"jobpass/internal/bodymem"
	"jobpass/internal/testbed/outside"
)

func TestLockedFilesAndPagesWaitForMemory(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("a", 2*bodymem.Small)
	page := fmt.Sprintf(`{"name":"a","versions":{"1.0.0":{},"2.0.0":{"readme":%q}}}`, strings.Repeat(content, 5))
	replies := map[string]string{lockedTarball: content, "/a": page}
	registry := outside.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, replies[r.URL.Path])
	})
	job := lockedJob(t, registry, content)
	for path, wanted := range map[string]string{lockedTarball: content, "/a": "1.0.0"} {
		get := func() (*http.Response, error) {
			return mustAuthorize(t, job, download(registry, path)).RoundTrip(request(t, "GET "+registry.URL+path, ""))
		}
		free := job.FillMemory()
		if _, err := get(); !bodymem.IsOverload(err) {
			t.Errorf("%s: got %v", path, err)
		}
		free()
		resp, err := get()
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		if !strings.Contains(string(body), wanted) || strings.Contains(string(body), "2.0.0") {
			t.Errorf("%s: got %.200s", path, body)
		}
	}
}
