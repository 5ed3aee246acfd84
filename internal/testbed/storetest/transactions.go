package storetest

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/store"
	"jobpass/store/backend"
)

// A backend may hold back writes and fetch rows ahead, which must never show.
func aTransactionReadsItsOwnChanges(t *testing.T, w *World) {
	key, first, second := backend.Hash{1}, []byte(`{"n":1}`), []byte(`{"n":2}`)
	a := backend.Live{ID: "a", Identity: "ci", Pass: backend.Hash{2}, Expires: Start}
	b := backend.Live{ID: "b", Identity: "ci", Pass: backend.Hash{3}, Expires: Start}
	reads := backend.Reads{
		States: []string{"a"}, Jobs: []string{"a"}, Live: []string{"a", "b"}, LiveCounts: []string{"ci"},
		Claims: []backend.Hash{key}, TokenUses: []backend.Hash{key}, Credentials: []uint64{7},
	}
	see := func(rows backend.Rows) []any {
		return []any{
			string(Must(rows.State("a"))(t)), string(Must(rows.Job("a"))(t).State),
			Must(rows.Live("a"))(t).ID, Must(rows.Live("b"))(t).ID, Must(rows.CountLive("ci"))(t),
			Must(rows.Claim(key))(t), Must(rows.TokenUses(key))(t), string(Must(rows.Credential(7))(t).Data),
		}
	}
	changes := []backend.Change{{
		Jobs: []backend.Job{{ID: "a", Terms: first, State: first}}, NewLive: []backend.Live{a, b},
		Claims: []backend.Claim{{Key: key, Job: "a"}}, Credentials: []backend.Credential{{ID: 7, Data: first}},
		TokenUses: []backend.TokenUse{{Key: key, Uses: 1, Expires: Start}},
	}, {
		Claims: []backend.Claim{{Key: key}}, DropCredentials: []uint64{7}, Beats: []backend.Live{a},
	}, {
		Jobs: []backend.Job{{ID: "a", State: second}}, DropLive: []backend.Live{a},
		Claims: []backend.Claim{{Key: key, Job: "b"}}, Credentials: []backend.Credential{{ID: 7, Data: second}},
		TokenUses: []backend.TokenUse{{Key: key, Uses: 2, Expires: Start}},
	}}
	want := []any{string(second), string(second), "", "b", 1, "b", 2, string(second)}
	undo := errors.New("undo")
	for _, readFirst := range []bool{false, true} {
		err := w.DB.Update(t.Context(), func(tx backend.Tx) error {
			if tx.Expect(reads); readFirst {
				Equal(t, see(tx), []any{"", "", "", "", 0, "", 0, ""})
			}
			for i := range changes {
				w.OK(tx.Apply(&changes[i]))
			}
			if Equal(t, see(tx), want); !readFirst {
				return undo
			}
			return nil
		})
		Equal(t, []bool{errors.Is(err, undo), err == nil}, []bool{!readFirst, readFirst})
	}
	w.OK(w.DB.View(t.Context(), func(rows backend.Rows) error { Equal(t, see(rows), want); return nil }))
	if w.DB.Update(t.Context(), func(tx backend.Tx) error { return tx.Apply(&changes[0]) }) == nil {
		t.Error("two jobs have one id")
	}
}

func onlyAJobThatPushedIsAnnouncedAsOne(t *testing.T, w *World) {
	var mu sync.Mutex
	var seen []string
	note := func(text string) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, text)
	}
	w.OK(w.Watch(t.Context(), store.Watcher{
		Held:           func() []string { return nil },
		Ended:          func(id string, _ store.Ending) { note(id) },
		EndedAfterPush: func(id string) { note(id + " pushed") },
	}))
	idle, busy := w.Grant(), w.Grant()
	w.Do(busy, Push("agent/a", "", "1"))
	w.Stop(idle)
	w.Stop(busy)
	testbed.Eventually(t, "both endings", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return slices.Equal(seen, []string{idle.ID, busy.ID, busy.ID + " pushed"})
	})
}
