package runner

import (
	"context"
	"os"
	"syscall"
)

// An interruption is a signal that stopped the runner's own work, not the command.
type interruption struct{ syscall.Signal }

func interruptionBy(signal os.Signal) error {
	number, _ := signal.(syscall.Signal)
	return interruption{number}
}

func (i interruption) Error() string { return "stopped by a signal: " + i.String() }

// untilSignal returns a context that a signal ends. Once release has returned,
// signals are left for the sandbox.
func (j *job) untilSignal(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-ctx.Done():
		case signal := <-j.Signals:
			cancel(interruptionBy(signal))
		}
	}()
	return ctx, func() {
		cancel(nil)
		<-done
	}
}

// passSignals returns a channel for a sandbox, on which the runner's signals arrive
// until release is called. That returns the last of them as an interruption, or nil.
func (j *job) passSignals() (_ <-chan os.Signal, release func() error) {
	passed, stop, result := make(chan os.Signal, cap(j.Signals)+1), make(chan struct{}), make(chan error)
	go func() {
		var last error
		for {
			select {
			case <-stop:
				result <- last
				return
			case signal := <-j.Signals:
				last = interruptionBy(signal)
				j.broker.GiveUp()
				select {
				case passed <- signal:
				default:
				}
			}
		}
	}()
	return passed, func() error {
		close(stop)
		return <-result
	}
}
