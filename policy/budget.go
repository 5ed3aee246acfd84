package policy

import "cmp"

// What a policy means by leaving a budget out.
const (
	DefaultForgeRequests = 1000
	// DefaultPacedRequests is one every four seconds. With the others, a job gets less than half of the 5,000
	// requests an hour that GitHub gives the smallest installation.
	DefaultPacedRequests = 900
	// DefaultFetches is for partial clones, which fetch each version of a file by itself.
	DefaultFetches   = 20_000
	DefaultSentBytes = Size(1 << 30)
	// DefaultModelBytes is for conversations, each of whose turns sends all earlier ones again.
	DefaultModelBytes      = Size(100 << 30)
	DefaultLargeFileUpload = Size(10 << 30)
	DefaultBranches        = 100
)

// reservedWrites is how many pushes, pull requests and comments a job has each hour, whatever it has read.
const reservedWrites = 200

// A Budget bounds what a job consumes over its life. In a policy, zero means the default.
type Budget struct {
	// ForgeRequests counts requests to the forge for each started hour of the job's life.
	ForgeRequests int `json:"forge_requests,omitzero"`
	// PacedRequests is how many more come due in an hour, one at a time. A request waits for its turn.
	PacedRequests int `json:"paced_requests,omitzero"`
	// Fetches counts git's reads of the job's own repository for each started hour. Further ones count
	// against ForgeRequests.
	Fetches int `json:"fetches,omitzero"`
	// Sent counts bytes that leave through egress rules, addresses included.
	Sent Size `json:"sent,omitzero"`
	// ModelSent counts those that leave through a model rule. In a grant that has none, Sent counts them.
	ModelSent Size `json:"model_sent,omitzero"`
	// LargeFiles counts bytes uploaded through Git LFS.
	LargeFiles Size `json:"large_files,omitzero"`
	// Branches counts the branches that a job holds.
	Branches int `json:"branches,omitzero"`
	// ModelTokens counts input and output tokens. Zero means no cap.
	ModelTokens int64 `json:"model_tokens,omitzero"`
}

// WithDefaults returns the budget that a policy's jobs get. Whoever sets ForgeRequests or Sent means that number,
// so the large budgets that come on top of it then have no default. A slow pace remains, since a pull request cannot be
// opened without reading.
func (b Budget) WithDefaults() Budget {
	if b.ForgeRequests == 0 {
		b.ForgeRequests = DefaultForgeRequests
		b.PacedRequests = cmp.Or(b.PacedRequests, DefaultPacedRequests)
		b.Fetches = cmp.Or(b.Fetches, DefaultFetches)
	}
	b.PacedRequests = cmp.Or(b.PacedRequests, b.ReservedWrites())
	if b.Sent == 0 {
		b.Sent = DefaultSentBytes
		b.ModelSent = cmp.Or(b.ModelSent, DefaultModelBytes)
	}
	b.LargeFiles = cmp.Or(b.LargeFiles, DefaultLargeFileUpload)
	b.Branches = cmp.Or(b.Branches, DefaultBranches)
	return b
}

// ReservedWrites returns how many writes, for each started hour, do not count against ForgeRequests.
func (b Budget) ReservedWrites() int { return min(reservedWrites, b.ForgeRequests) }
