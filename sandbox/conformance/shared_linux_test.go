package conformance

import (
	"os"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/engines"
)

func TestASharedFileCannotBeChanged(t *testing.T) {
	engines.Each(t, func(t *testing.T, s engines.Setup) {
		j := newJob(t, s, prelude+`
			tries() {
				test "$(cat $1)" = shared
				no writes $1; no chmod 600 $1; no touch $1; no ln $1 $1.2; no mv $1 $1.2; no rm -f $1
			}
			tries deep/file; writes deep/beside
			mv deep moved; tries moved/file`)
		testbed.WriteFiles(t, j.Spec.Workspace, testbed.Files{"deep/file": "shared"})
		// Anyone may write it, so that only the mount protects it.
		outside := j.root + "/outside"
		must(t, os.Link(j.Spec.Workspace+"/deep/file", outside))
		must(t, os.Chmod(outside, 0o666))
		j.Spec.Shared = []string{"deep/file"}
		j.start().want(0)
		equal(t, "the file", read(t, outside), "shared")
	})
}
