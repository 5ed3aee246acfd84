package runner

import (
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"syscall"
	"time"

	"jobpass/client"
	"jobpass/internal/self"
	"jobpass/internal/suspend"
)

// HeartbeatCommand is the hidden command that calls [StandIn].
const HeartbeatCommand = "send-heartbeats"

// A standIn is what a process needs to send a job's heartbeats.
type standIn struct {
	Server, ID, Handle string
	Every              time.Duration
}

// suspend stops the runner until the user's shell continues it. A server would take it for dead
// meanwhile, so another process sends the heartbeats. That one ends with its input, as when the runner is killed.
func (j *job) suspend() {
	if timeout := j.issued.Heartbeat.Std(); timeout > 0 && !j.Embedded {
		dismiss, err := startStandIn(standIn{j.Client.Server(), j.issued.ID, j.issued.Handle.Reveal(), timeout / 3})
		if err != nil {
			j.sayf("the job is not suspended, since nothing could keep it alive meanwhile: %v", err)
			return
		}
		defer dismiss()
	}
	suspend.Now()
}

func startStandIn(s standIn) (dismiss func(), _ error) {
	cmd := exec.Command(self.Path(), HeartbeatCommand)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss = func() {
		input.Close()
		_ = cmd.Wait() // Its work is over, however it ends.
	}
	if err := json.NewEncoder(input).Encode(s); err != nil {
		dismiss()
		return nil, err
	}
	return dismiss, nil
}

// StandIn sends the heartbeats of the suspended runner that writes to input, until that ends.
func StandIn(ctx context.Context, input io.Reader) error {
	var s standIn
	if err := json.NewDecoder(input).Decode(&s); err != nil {
		return err
	}
	broker, err := client.New(s.Server, client.Options{})
	if err != nil {
		return err
	}
	defer broker.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	j := &job{Options: Options{Client: broker}, issued: &client.Issued{ID: s.ID, Handle: client.Token(s.Handle)}}
	// The runner's last one may be nearly a period old.
	go j.beat(ctx, 0, s.Every)
	_, err = io.Copy(io.Discard, input)
	return err
}
