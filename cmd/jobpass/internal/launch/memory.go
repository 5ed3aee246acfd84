package launch

import (
	"runtime/debug"
	"time"
)

const (
	// startGCPercent makes Go's first collection wait for 16 MiB, which is more than a job's start allocates.
	startGCPercent = 400
	startLength    = time.Second
)

// PutOffCollection spares a job's start the garbage collector, which would otherwise take a tenth of the
// processor time of a short job. The usual setting returns before the job can have sent much.
func PutOffCollection() {
	usual := debug.SetGCPercent(startGCPercent)
	time.AfterFunc(startLength, func() { debug.SetGCPercent(usual) })
}
