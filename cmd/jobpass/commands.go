package main

import (
	"github.com/spf13/cobra"

	"jobpass/cmd/jobpass/internal/connect"
)

// commands lists every command of jobpass.
func commands(g *connect.Target) []*cobra.Command {
	return append([]*cobra.Command{
		// These run jobs, or set up for them.
		newRun(g),
		newExec(g),
		newIssue(g),
		newLogin(g),
		newLogout(g),
		newServe(g),
		newInit(g),
		newDoctor(g),
		newImage(g),
		newDemo(g),
		newVersion(g),
		newGroup("policy", "Check, explain and test the configured policies",
			newPolicyCheck(g),
			newPolicyExplain(g),
			newPolicyTest(g),
			newPolicySchema(g),
		),

		// These concern jobs that have started, and their record.
		newGroup("jobs", "List, show, widen, revoke and clean up jobs",
			newJobsList(g),
			newJobsShow(g),
			newPublish(g),
			newJobsAllow(g),
			newJobsExtend(g),
			newJobsRevoke(g),
			newPrune(g),
			newUndo(g),
			newJobsDiff(g),
			newJobsFetch(g),
		),
		newLock(g),
		newUnlock(g),
		newReport(g),
		newGroup("audit", "Export and verify the audit record",
			newExport(g),
			newVerify(g),
			newCheckpoint(g),
			newKey(g),
			newReceipt(g),
			newArchive(g),
			newAuditPrune(g),
		),
		newGroup("store", "Move the store, or change its key",
			newStoreCopy(g),
			newStoreRotateKey(g),
		),

		// These are for use inside a sandbox.
		newWhoami(g),
		newCredential(g),
		newGroup("pr", "Work with pull requests, inside a sandbox",
			newPRCreate(g),
		),

		// These are hidden: only the runner starts them.
		newGuest(g),
		newProposal(g),
		newInspect(g),
		newSweep(g),
		newStandIn(g),
	}, packaging()...)
}
