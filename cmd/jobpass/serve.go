package main

import (
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"jobpass/cmd/jobpass/internal/connect"
	"jobpass/cmd/jobpass/internal/serve"
	"jobpass/cmd/jobpass/internal/usage"
)

func newServe(g *connect.Target) *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Short: "Run the broker as a server",
		Long: `Serve runs the broker for the runners that the configuration lists.

SIGHUP reloads the configuration; a file with a mistake leaves the old one in
force. SIGTERM and Ctrl-C let requests under way finish, and a second one does not.
Live jobs outlast a restart.`,
	}
	format := cmd.Flags().String("log-format", "json", "write the log as `FORMAT`: json or text")
	level := cmd.Flags().String("log-level", "info", "log from `LEVEL` up: debug, info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := serverLogger(cmd.ErrOrStderr(), *format, *level)
		if err != nil {
			return err
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		return serve.Run(ctx, g, log, version())
	}
	return cmd
}

func serverLogger(w io.Writer, format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, usage.Errorf("--log-level is debug, info, warn or error, not %q", levelName)
	}
	switch options := (&slog.HandlerOptions{Level: level}); format {
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	}
	return nil, usage.Errorf("--log-format is json or text, not %q", format)
}
