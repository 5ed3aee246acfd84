//go:build !man

package main

import "github.com/spf13/cobra"

// packaging lists the commands that only a build with the tag "man" has.
func packaging() []*cobra.Command { return nil }
