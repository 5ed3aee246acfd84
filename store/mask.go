package store

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"jobpass/internal/safetext"
	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// The log can never be edited, so all that enters it, or a job's row, is masked first.
// What the broker must read back unchanged, the name of a branch, is refused instead.

// quote returns a text that a job or an upstream chose, as the record keeps it.
func (s *Store) quote(text string) string { return safetext.Quote(text, s.opts.Secrets.Mask) }

// maskTerms returns the terms as a job's row holds them.
func (s *Store) maskTerms(terms Terms) Terms {
	mask, labels, claims := s.opts.Secrets.Mask, terms.Labels, terms.Claims
	terms.Name, terms.Subject = mask(terms.Name), mask(terms.Subject)
	if len(labels) > 0 {
		terms.Labels = make(map[string]string, len(labels))
	}
	for name, value := range labels {
		terms.Labels[mask(name)] = mask(value)
	}
	if len(claims) > 0 {
		terms.Claims = make(policy.Claims, len(claims))
	}
	for name, values := range claims {
		masked := slices.Clone(values)
		for i, value := range values {
			masked[i] = mask(value)
		}
		terms.Claims[mask(name)] = masked
	}
	terms.Grant.Egress = storedRules(terms.Grant.Egress)
	return terms
}

// storedRules copies the rules only if one changes, so that a policy's live jobs can share them.
func storedRules(rules []egress.Rule) []egress.Rule {
	changes := func(rule egress.Rule) bool {
		return StoredRef(rule.Key) != rule.Key || StoredRef(rule.Credentials) != rule.Credentials
	}
	if !slices.ContainsFunc(rules, changes) {
		return rules
	}
	stored := slices.Clone(rules)
	for i, rule := range rules {
		stored[i].Key, stored[i].Credentials = StoredRef(rule.Key), StoredRef(rule.Credentials)
	}
	return stored
}

// StoredRef returns what a stored grant holds for a reference to a key. A command is
// replaced by its hash, since its arguments may be secrets themselves.
func StoredRef(ref string) string {
	if scheme, _ := secret.Ref(ref).Split(); scheme == secret.Exec {
		return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(ref)))
	}
	return ref
}

// checkBranchName refuses a branch that could not be on record under its own name.
func (s *Store) checkBranchName(action, name string) error {
	masked := s.opts.Secrets.Mask(name)
	if masked == name {
		return nil
	}
	reason := "the branch's name holds what looks like a credential"
	refusal := policy.RuleContentCredential.Refuse(reason, "choose another").At(masked)
	refusal.Action = action
	return refusal
}
