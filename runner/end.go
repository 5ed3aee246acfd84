package runner

import (
	"context"
	"sync"

	"jobpass/client"
)

// end has the broker end the job, disposes of the workspace, and writes the closing lines. It
// returns the broker's record, or nil, and whether the job lasted until its command had finished.
func (j *job) end(ctx context.Context, cutShort bool) (record *client.Job, finished bool) {
	var disposal error
	var disposing sync.WaitGroup
	disposing.Go(func() { disposal = j.dispose() })
	// A broker that takes long to hear of the end must not take the job for abandoned meanwhile.
	beating, stop := context.WithCancel(ctx)
	defer stop()
	if timeout := j.issued.Heartbeat.Std(); timeout > 0 {
		go j.beat(beating, timeout/3, timeout/3)
	}
	// To end a job that has ended only returns its record.
	err := j.askAtTheEnd(ctx, func(ctx context.Context) (err error) {
		record, err = j.Client.End(ctx, j.issued.ID, j.issued.Handle)
		return err
	})
	disposing.Wait()

	j.summarise(record, cutShort, err, disposal)
	endedByBroker := record != nil && record.EndReason != client.Finished
	return record, !cutShort && !endedByBroker
}

// dispose keeps a workspace that holds work, moves to the bin any other in which the job
// wrote, and removes the rest.
func (j *job) dispose() error {
	switch {
	case j.space == nil:
	case j.keep != "" && !j.started:
		j.space.Keep()
	case j.keep != "":
		j.space.KeepWork(j.keep)
	case j.written:
		j.space.MoveToBin()
		j.trimBin()
	default:
		return j.space.Remove()
	}
	return nil
}
