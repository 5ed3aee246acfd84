package cache

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	"jobpass/internal/testbed"
)

// spoil changes the largest pack as a disk would.
func (o *origin) spoil() {
	m := o.manifest()
	if err := rewrite(m.path(m.Trunk.Pack+".pack"), true, flip); err != nil {
		o.t.Fatal(err)
	}
}

func TestEachJobThatBorrowedADamagedPackSuspectsIt(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.addLargeFile()
	_, first := o.copy()
	_, second := o.copy()
	if first.Suspect(t.Context()) {
		t.Error("a sound loan is suspected")
	}
	o.spoil()
	if !first.Suspect(t.Context()) {
		t.Error("the damage is not found")
	}
	testbed.Git(t, o.check("a discard"), "fsck")
	o.requests.Store(0)
	if !second.Suspect(t.Context()) {
		t.Error("a job that failed beside the first would not try again")
	}
	if o.copy(); o.requests.Load() != 1 {
		t.Error("it has discarded the new packs too")
	}
}

func TestShortJobsFindDamageBetweenThem(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	data := make([]byte, scrubStep+minCopied)
	_, _ = rand.Read(data)
	o.git("config", "core.compression", "0")
	testbed.Commit(t, o.dir, "Large", testbed.Files{"large": string(data)})
	_, loan := o.copy()
	over, end := context.WithCancel(t.Context())
	end()
	for _, text := range []string{`{"pack":%q`, `{"pack":%q,"offset":-1}`, `{"pack":%q,"offset":9,"hash":"AA=="}`} {
		text = fmt.Sprintf(text, loan.from.Trunk.Pack+".pack")
		testbed.WriteFiles(t, loan.from.dir, testbed.Files{bookmarkFile: text})
		if loan.Scrub(t.Context()) {
			t.Errorf("the bookmark %s has a sound cache discarded", text)
		}
	}

	o.spoil()
	if loan.Scrub(over) {
		t.Fatal("a job that is over read more than one step")
	}
	// A refresh leaves the bookmark alone.
	testbed.Commit(t, o.dir, "Small", testbed.Files{"small": "1"})
	if _, loan = o.copy(); !loan.Scrub(over) {
		t.Fatal("the second job did not read the rest")
	}
	testbed.Git(t, o.check("a scrub"), "fsck")
}
