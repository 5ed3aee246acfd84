package main

import (
	"regexp"
	"slices"

	"github.com/spf13/pflag"

	"jobpass/cmd/jobpass/internal/usage"
)

// flagWord matches "--", "-p", "--mount" and "--mount=PATH", but no text that only starts with a dash.
var flagWord = regexp.MustCompile(`(?s)^(--|-[a-zA-Z]|--[a-z][a-z-]*(=.*)?)$`)

// checkFlagValues refuses a flag whose value was left out, as in "--pr --mount X". Pflag takes whatever
// word comes next in args, so the next flag would be lost, and its own value be run as the command.
func checkFlagValues(flags *pflag.FlagSet, args []string) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for i := 1; i < len(args) && err == nil; i++ {
			word := args[i]
			followsFlag := args[i-1] == "--"+flag.Name || args[i-1] == "-"+flag.Shorthand
			if followsFlag && flagWord.MatchString(word) && slices.Contains(values, word) {
				what, _ := pflag.UnquoteUsage(flag)
				err = usage.Errorf("--%s needs a value before %q: write --%[1]s %[3]s, "+
					"or --%[1]s=%[2]q if that is the value", flag.Name, word, what)
			}
		}
	})
	return err
}
