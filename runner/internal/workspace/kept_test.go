package workspace

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestPruneRemovesOnlyTheOldEmptyFolderOfAJob(t *testing.T) {
	t.Parallel()
	const killed, starting, filled, users = "1mb5ete56kg4bdj1", "1mb5ete56kg4bdj2", "1mb5ete56kg4bdj3", "mine"
	store, old := Store{t.TempDir()}, time.Now().Add(-2*time.Hour)
	for _, name := range []string{killed, starting, filled + "/inner", users} {
		if err := os.MkdirAll(filepath.Join(store.Dir, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{killed, filled, users} {
		if err := os.Chtimes(filepath.Join(store.Dir, name), old, old); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := store.Prune(func(Kept) bool { return false }); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{killed, starting, filled, users} {
		if _, err := os.Stat(filepath.Join(store.Dir, name)); (err != nil) != (name == killed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
