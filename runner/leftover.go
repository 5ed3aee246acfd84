package runner

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"jobpass/internal/safetext"
	"jobpass/runner/internal/leftover"
	"jobpass/sandbox"
)

// What is said of a workspace stays short, whatever the job did.
const (
	maxFindingsShown = 3
	maxFindingPath   = 100
)

const notChecked = "it could not be checked for unpushed work"

// findingTexts complete the sentence "the workspace has".
var findingTexts = map[leftover.Kind]string{
	leftover.Commits:    "commits that were not pushed",
	leftover.Stash:      "a stash",
	leftover.Changes:    "changes that were not committed",
	leftover.LargeFiles: "LFS files that may not be on the forge",
	leftover.Unchecked:  "files that could not be checked",
}

// checkAfterwards puts all that the job can write in its workspace, and makes the sandbox
// end with a search for work that exists only there.
func (j *job) checkAfterwards(spec *sandbox.Spec) {
	spec.Tmp, spec.VarTmp = j.space.Tmp(), j.space.VarTmp()
	grant := &j.issued.Grant
	spec.After = []string{
		sandbox.BinDir + "/jobpass", "guest", "leftover",
		"--origin=" + grant.Forge.OriginURL(grant.Repo.Name),
		"--created=" + strconv.FormatInt(j.space.Created, 10),
		"--in-place=" + strconv.FormatBool(j.space.Tree != ""),
	}
	// A resumed workspace holds what earlier jobs wrote.
	spec.AfterOnlyIfWritten = j.Request.Resume == ""
}

// FindLeftover is that search. It runs inside the sandbox, and prints what describeLeftover reads.
func FindLeftover(ctx context.Context, args []string, out io.Writer) error {
	search := leftover.Search{
		Clone: sandbox.WorkDir, Folders: []string{sandbox.HomeDir, "/tmp", "/var/tmp"}, Pass: os.Getenv("JOBPASS_PASS"),
	}
	flags := flag.NewFlagSet("leftover", flag.ContinueOnError)
	flags.StringVar(&search.Origin, "origin", "", "the address of the job's repository")
	flags.BoolVar(&search.InPlace, "in-place", false, "the working tree is the user's")
	created := flags.Int64("created", 0, "when the workspace was made, in Unix seconds")
	if err := flags.Parse(args); err != nil {
		return err
	}
	search.Created = time.Unix(*created, 0)
	findings := search.Find(ctx)
	search.DropCopies(ctx)
	return json.NewEncoder(out).Encode(findings)
}

// describeLeftover says why a workspace must be kept, and returns "" only if the search ran
// to its end and found nothing.
func describeLeftover(search *sandbox.Output) string {
	var findings []leftover.Finding
	if search == nil || search.Status != 0 || json.Unmarshal(search.Stdout, &findings) != nil {
		return notChecked
	}
	unknown := func(f leftover.Finding) bool { return findingTexts[f.Kind] == "" }
	switch {
	case len(findings) == 0:
		return ""
	case slices.ContainsFunc(findings, unknown):
		return notChecked
	}
	var parts []string
	for _, finding := range findings[:min(len(findings), maxFindingsShown)] {
		text := findingTexts[finding.Kind]
		if finding.Path != sandbox.WorkDir {
			text += fmt.Sprintf(" in %q", safetext.Clip(finding.Path, maxFindingPath))
		}
		parts = append(parts, text)
	}
	if len(findings) > maxFindingsShown {
		parts = append(parts, "more")
	}
	return "it has " + strings.Join(parts, ", and ")
}
