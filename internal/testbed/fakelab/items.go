package fakelab

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// An Item is an issue or a merge request. A project numbers the two apart.
type Item struct {
	ID, Number         int
	Title, Description string
	// State is opened, closed or merged.
	State        string
	Labels       []string
	Confidential bool
	Notes        []Note
	created      time.Time

	// The rest is a merge request's.
	From                     *Project
	Source, Target           string
	Reviewers                []int
	AutoMerge, Collaboration bool
}

// A Note is a comment. Only members see an internal one.
type Note struct {
	Body     string
	Internal bool
}

// AddIssue opens an issue as somebody else.
func (p *Project) AddIssue(title, description string) *Item {
	defer p.lab.lock()()
	return p.add(&p.Issues, &Item{Title: title, Description: description})
}

// AddMergeRequest opens a merge request into main as somebody else.
func (p *Project) AddMergeRequest(title, branch string) *Item {
	defer p.lab.lock()()
	return p.add(&p.MergeRequests, &Item{Title: title, From: p, Source: branch, Target: "main"})
}

func (p *Project) add(list *[]*Item, item *Item) *Item {
	item.ID, item.Number, item.State = p.lab.nextID(), len(*list)+1, "opened"
	item.created = time.Now()
	*list = append(*list, item)
	return item
}

var (
	commandLine = regexp.MustCompile(
		`(?im)^/(approve|merge|ship|rebase|ready|close|label|target_branch|move|clone|tag)(?: [^\n]*)?\s*$`)
	draftTitle = regexp.MustCompile(`(?i)^(\[draft\]|\(draft\)|draft:)`)
)

// QuickActions returns the commands that GitLab would run for a text, and what it would store. It is looser than any
// one version, since it also looks inside blocks of code and past leading space.
func QuickActions(text string) (commands []string, rest string) {
	text = strings.Trim(strings.ReplaceAll(text, "\r", ""), " \t\n\v\f\x00")
	for _, found := range commandLine.FindAllStringSubmatch(text, -1) {
		commands = append(commands, strings.ToLower(found[1]))
	}
	return commands, commandLine.ReplaceAllString(text, "")
}

// obey runs the quick actions in a text, and returns what is left of it.
func (l *Lab) obey(item *Item, text string) string {
	commands, rest := QuickActions(text)
	for _, command := range commands {
		l.run(item, command)
	}
	return rest
}

func (l *Lab) run(item *Item, command string) {
	l.commands = append(l.commands, command)
	item.State = cmp.Or(map[string]string{"merge": "merged", "close": "closed"}[command], item.State)
}

func (p *Project) describeItem(item *Item) object {
	described := object{
		"id": item.ID, "iid": item.Number, "project_id": p.ID, "title": item.Title, "description": item.Description,
		"state": item.State, "labels": append([]string{}, item.Labels...), "author": account(2),
		"assignees": []object{}, "created_at": someTime, "updated_at": someTime, "user_notes_count": len(item.Notes),
	}
	if item.From == nil {
		described["confidential"], described["issue_type"] = item.Confidential, "issue"
		described["web_url"] = fmt.Sprint(p.URL(), "/-/issues/", item.Number)
		described["references"] = object{"full": fmt.Sprint(p.Name, "#", item.Number)}
		return described
	}
	described["web_url"] = fmt.Sprint(p.URL(), "/-/merge_requests/", item.Number)
	described["references"] = object{"full": fmt.Sprint(p.Name, "!", item.Number)}
	described["source_project_id"], described["target_project_id"] = item.From.ID, p.ID
	described["created_at"] = item.created.UTC().Format(time.RFC3339)
	described["source_branch"], described["target_branch"] = item.Source, item.Target
	described["draft"], described["merge_when_pipeline_succeeds"] = draftTitle.MatchString(item.Title), item.AutoMerge
	described["reviewers"], described["user"] = each(item.Reviewers, account), object{"can_merge": true}
	return described
}

func (c *call) listItems(items []*Item) {
	query := c.r.URL.Query()
	asksOther := func(name, value string) bool { return !slices.Contains([]string{"", "all", value}, query.Get(name)) }
	items = slices.DeleteFunc(slices.Clone(items), func(item *Item) bool {
		return asksOther("state", item.State) || asksOther("source_branch", item.Source) ||
			asksOther("confidential", fmt.Sprint(item.Confidential))
	})
	c.list(each(items, c.project.describeItem))
}

// An itemInput is the body of a request that opens or changes a merge request, or adds a note.
type itemInput struct {
	Title         string  `json:"title"`
	Description   *string `json:"description"`
	Source        string  `json:"source_branch"`
	Target        string  `json:"target_branch"`
	Project       int     `json:"target_project_id"`
	Labels        string  `json:"labels"`
	AddLabels     string  `json:"add_labels"`
	RemoveLabels  string  `json:"remove_labels"`
	Event         string  `json:"state_event"`
	Reviewers     []int   `json:"reviewer_ids"`
	Collaboration bool    `json:"allow_collaboration"`
	Body          string  `json:"body"`
}

// open takes the request at the project that has the branch.
func (c *call) open() {
	in := decode[itemInput](c)
	target := c.lab.find(fmt.Sprint(cmp.Or(in.Project, c.project.ID)))
	if target == nil || c.project.Tip(in.Source) == "" {
		reply(c.w, http.StatusBadRequest, object{"message": object{"source_branch": []string{"does not exist"}}})
		return
	}
	c.item = &Item{From: c.project, Source: in.Source, Collaboration: in.Collaboration}
	target.add(&target.MergeRequests, c.item)
	c.apply(in)
	reply(c.w, http.StatusCreated, target.describeItem(c.item))
}

func (c *call) apply(in itemInput) {
	item := c.item
	item.Title, item.Target = cmp.Or(in.Title, item.Title), cmp.Or(in.Target, item.Target)
	item.State = cmp.Or(map[string]string{"close": "closed", "reopen": "opened"}[in.Event], item.State)
	split := func(names string) []string { return strings.FieldsFunc(names, func(r rune) bool { return r == ',' }) }
	removed := func(name string) bool { return slices.Contains(split(in.RemoveLabels), name) }
	item.Labels = slices.DeleteFunc(slices.Concat(item.Labels, split(in.Labels), split(in.AddLabels)), removed)
	if in.Reviewers != nil {
		item.Reviewers = in.Reviewers
	}
	if in.Description != nil {
		item.Description = c.lab.obey(item, *in.Description)
	}
}

func (c *call) addNote() {
	note := Note{Body: c.lab.obey(c.item, decode[itemInput](c).Body)}
	c.item.Notes = append(c.item.Notes, note)
	reply(c.w, http.StatusCreated, describeNote(note))
}

func describeNote(note Note) object {
	return object{
		"id": 1, "body": note.Body, "author": account(2), "created_at": someTime, "updated_at": someTime,
		"internal": note.Internal, "confidential": note.Internal,
	}
}

func describeDiscussion(note Note) object {
	return object{"id": "6a9c1750", "individual_note": true, "notes": []object{describeNote(note)}}
}

// diffs returns a merge request's changes, file by file.
func (c *call) diffs() []object {
	span, from := c.item.Target+"..."+c.item.Source, c.item.From
	return each(strings.Fields(from.Git("diff", "--name-only", span)), func(path string) object {
		_, hunks, _ := strings.Cut(from.Git("diff", span, "--", path), "\n@@")
		return object{"old_path": path, "new_path": path, "diff": "@@" + hunks + "\n"}
	})
}
