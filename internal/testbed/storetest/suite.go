package storetest

import (
	"errors"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"jobpass/store"
	"jobpass/store/backend"
)

// Run runs the suite. Each call of newDatabase makes an empty database, and returns
// a function that connects to it.
func Run(t *testing.T, newDatabase func(*testing.T) func() backend.Backend) {
	for _, test := range []func(*testing.T, *World){
		jobsAreFoundByIDAndPass,
		endIsFinalAndIdempotent,
		expiryKillsThePassBeforeReaping,
		reapingFollowsHeartbeatsAndOwners,
		liveJobsAreCappedUnderARace,
		aTokenStartsOnlyItsJobs,
		listsArePagedAndFiltered,
		revokePicksBySelection,
		watchSeesEndingsElsewhere,
		anEditedJobGrantsNothing,
		aDamagedJobSparesNoOther,
		senselessRequestsAreRefused,
		aPassBelongsToOneJob,
		aTransactionReadsItsOwnChanges,
		onlyAJobThatPushedIsAnnouncedAsOne,

		aBranchHasOneOwner,
		oneJobWinsARaceForABranch,
		outcomesSettleClaims,
		aClaimIsNoRightToAStrangersBranch,
		pullRequestsAreCountedAtIntent,
		followUpsTakeTurns,
		resumeInheritsWhatIsStillTheJobs,
		readsAreCountedNotListed,
		refusalsAreBounded,
		refusedGrantsAreFoundByTime,
		aDamagedJobKeepsItsBranches,
		aJobsRecordIsBounded,

		tokensAreSealedAndRevokedAtTheEnd,
		aTokenMintedTooLateIsQueued,
		revocationsBackOffAndLapse,
		replicasShareTheQueue,
		aCrashLeavesNoCredentialUnaccounted,
		leasesAndSharedCredentials,
		aSealedTokenIsBoundToItsRow,
		aDamagedCredentialHoldsUpNothing,
		aLongQueueIsWorkedToItsEnd,
		aLateWordChangesNoFate,

		concurrentWritersKeepOneChain,
		theWrongKeyIsRefused,
		aForgedHeadStopsTheStore,
		anEditedEventIsNeverSigned,
		receiptsStateWhatWasPushed,
		tokensNeverEnterTheLog,
		pruneNeedsAnArchiveAndDeadCredentials,
		onlyAProvenHashIsSigned,
		aCheckpointsEveryFieldIsSigned,
		pruneSparesLiveJobsAndAnotherHistory,
		aLogWithoutItsHeadIsNotStartedAnew,

		aLockEndsItsJobsAndRefusesNewOnesEverywhere,
		aLockRunsOutAndAnUnclearOneIsRefused,
		noGrantSurvivesARaceWithALock,
		aJobThatSlipsInAheadOfALockIsEnded,
		aLockIsNotLiftedWithoutTheKey,
		aConfigurationIsRecordedWhenItDiffers,
		aRotationKeepsJobsTokensLocksAndSignatures,
		aRetiredKeyOpensAndGrantsNothing,
		aRotationFailsNoRequestUnderWay,
	} {
		name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
		t.Run(name[strings.LastIndexByte(name, '.')+1:], func(t *testing.T) {
			t.Parallel()
			test(t, New(t, newDatabase(t)))
		})
	}
}

// Equal fails the test unless got is want. Nil and empty are the same.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.AllowUnexported(store.Record{})); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func fails[T any](_ T, err error) func(testing.TB, error) {
	return func(t testing.TB, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("the error is %v, want %v", err, want)
		}
	}
}

func (w *World) types(job string) (types []string) {
	for _, e := range Must(w.Events(w.t.Context(), store.EventQuery{Job: job, Limit: 1000}))(w.t) {
		types = append(types, e.Type)
	}
	return types
}

func (w *World) record(job *store.Job) *store.Record {
	return Must(w.Record(w.t.Context(), job.ID))(w.t)
}

func (w *World) branches(job *store.Job) (names []string) {
	for _, b := range Must(w.Holdings(w.t.Context(), job.ID))(w.t).Branches {
		names = append(names, strings.TrimPrefix(b.Ref, "refs/heads/"))
	}
	return names
}
