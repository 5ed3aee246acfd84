package fakehub

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Every run is of this one workflow, and has one job with one step.
const (
	WorkflowName = "CI"
	workflowID   = 7
	stepName     = "Run tests"
)

// A Run is a workflow run. Its job is also a check run on the commit.
type Run struct {
	ID, JobID      int64
	Branch, Commit string
	// Job is the job's name, and Conclusion is "success", "failure", or empty while it runs.
	Job, Conclusion, Log string

	at time.Time
}

// A status is a commit status, the older kind of check.
type status struct{ commit, context, state string }

// AddRun records a run on the branch's present tip.
func (r *Repo) AddRun(branch, job, conclusion, log string) Run {
	defer r.hub.lock()()
	began := time.Now().Add(-time.Minute)
	run := &Run{r.hub.nextID(), r.hub.nextID(), branch, r.Tip(branch), job, conclusion, log, began}
	r.runs = slices.Insert(r.runs, 0, run)
	return *run
}

// FinishRun gives a run that is under way its conclusion.
func (r *Repo) FinishRun(id int64, conclusion string) {
	defer r.hub.lock()()
	r.runs[slices.IndexFunc(r.runs, func(run *Run) bool { return run.ID == id })].Conclusion = conclusion
}

func (run *Run) status() string {
	if run.Conclusion == "" {
		return "in_progress"
	}
	return "completed"
}

// AddStatus records a commit status, such as "success", on the branch's present tip.
func (r *Repo) AddStatus(branch, context, state string) {
	defer r.hub.lock()()
	r.statuses = append(r.statuses, status{r.Tip(branch), context, state})
}

func (r *Repo) runsOn(commit string) []*Run {
	return slices.DeleteFunc(slices.Clone(r.runs), func(run *Run) bool { return run.Commit != commit })
}

func (r *Repo) statusesOn(commit string) []status {
	return slices.DeleteFunc(slices.Clone(r.statuses), func(s status) bool { return s.commit != commit })
}

// findRun looks up the route's {run} or {job}, if it has one.
func (c *apiCall) findRun() bool {
	if c.args["run"] == "" && c.args["job"] == "" {
		return true
	}
	for _, run := range c.repo.runs {
		if run.ID == c.number("run") || run.JobID == c.number("job") {
			c.run = run
		}
	}
	return c.run != nil
}

func (run *Run) webPath(r *Repo) string { return fmt.Sprint("/", r.name, "/actions/runs/", run.ID) }

func (c *apiCall) runJSON(run *Run) object {
	url := fmt.Sprint(c.repoAPI(), "/actions/runs/", run.ID)
	return object{
		"id": run.ID, "node_id": nodeID("WFR", run.ID), "name": WorkflowName, "display_title": "Run on " + run.Branch,
		"workflow_id": workflowID, "run_number": 1, "run_attempt": 1, "event": "push", "status": run.status(),
		"conclusion": run.Conclusion, "head_branch": run.Branch, "head_sha": run.Commit,
		"head_commit": object{"id": run.Commit, "message": "Run on " + run.Branch},
		"repository":  c.repoJSON(c.repo), "head_repository": c.repoJSON(c.repo),
		"created_at": stamp(run.at), "updated_at": stamp(run.at), "run_started_at": stamp(run.at),
		"url": url, "jobs_url": url + "/jobs", "logs_url": url + "/logs", "html_url": c.web + run.webPath(c.repo),
	}
}

func (c *apiCall) jobJSON(run *Run) object {
	return object{
		"id": run.JobID, "node_id": nodeID("CR", run.JobID), "run_id": run.ID, "name": run.Job, "head_sha": run.Commit,
		"status": run.status(), "conclusion": run.Conclusion,
		"started_at": stamp(run.at), "completed_at": stamp(run.at.Add(time.Second)),
		"url":      fmt.Sprint(c.repoAPI(), "/actions/jobs/", run.JobID),
		"html_url": fmt.Sprint(c.web, run.webPath(c.repo), "/job/", run.JobID),
		"steps":    []object{{"name": stepName, "number": 1, "status": "completed", "conclusion": run.Conclusion}},
	}
}

func getWorkflow(*apiCall) any {
	return object{"id": workflowID, "name": WorkflowName, "path": ".github/workflows/ci.yml", "state": "active"}
}

func listWorkflows(c *apiCall) any {
	return object{"total_count": 1, "workflows": []any{getWorkflow(c)}}
}

func listRuns(c *apiCall) any {
	runs := slices.DeleteFunc(slices.Clone(c.repo.runs), func(run *Run) bool {
		return !fitsFilter(c.query("branch"), run.Branch) || !fitsFilter(c.query("head_sha"), run.Commit)
	})
	return object{"total_count": len(runs), "workflow_runs": page(c, runs, c.runJSON)}
}

func getRun(c *apiCall) any        { return c.runJSON(c.run) }
func getJob(c *apiCall) any        { return c.jobJSON(c.run) }
func listJobs(c *apiCall) any      { return object{"total_count": 1, "jobs": []object{c.jobJSON(c.run)}} }
func listArtifacts(*apiCall) any   { return object{"total_count": 0, "artifacts": []object{}} }
func listAnnotations(*apiCall) any { return []object{} }

func getJobLog(c *apiCall) any {
	return redirect{http.StatusFound, c.download("job.txt", "text/plain", c.run.Log)}
}

func getRunLog(c *apiCall) any {
	var archive strings.Builder
	z := zip.NewWriter(&archive)
	for _, name := range []string{"0_" + c.run.Job + ".txt", c.run.Job + "/1_" + stepName + ".txt"} {
		sure(io.WriteString(sure(z.Create(name)), c.run.Log))
	}
	z.Close()
	return redirect{http.StatusFound, c.download("logs.zip", "application/zip", archive.String())}
}

func listCheckRuns(c *apiCall) any {
	runs := c.repo.runsOn(c.repo.resolve(c.args["ref"]))
	return object{"total_count": len(runs), "check_runs": page(c, runs, c.jobJSON)}
}

func getStatus(c *apiCall) any {
	commit := c.repo.resolve(c.args["ref"])
	statuses, state := c.repo.statusesOn(commit), "pending"
	for n, s := range statuses {
		if n == 0 || s.state != "success" {
			state = s.state
		}
	}
	return object{
		"sha": commit, "state": state, "total_count": len(statuses), "repository": c.repoJSON(c.repo),
		"statuses": each(statuses, func(s status) object { return object{"context": s.context, "state": s.state} }),
	}
}
