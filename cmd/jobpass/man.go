//go:build man

package main

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// packaging lists the commands that only a build for making packages has.
func packaging() []*cobra.Command { return []*cobra.Command{newMan()} }

// newMan is only in a build with the tag "man", since it brings a Markdown parser that every process
// of a job would have to set up. SOURCE_DATE_EPOCH sets the pages' date.
func newMan() *cobra.Command {
	return &cobra.Command{
		Use: "man DIR", Short: "Write the manual pages into a folder", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			root := cmd.Root()
			root.DisableAutoGenTag = true
			header := &doc.GenManHeader{Section: "1", Source: "jobpass " + version(), Manual: "jobpass manual"}
			return doc.GenManTree(root, header, args[0])
		},
	}
}
