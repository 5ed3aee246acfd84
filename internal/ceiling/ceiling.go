// Package ceiling says where a policy grants more than another, its ceiling. It does no I/O.
//
// The two are compared setting by setting, each by its row in bounds.go. A setting that has no row
// must equal the ceiling's, so one that is added to a policy later cannot pass unseen. Where it cannot
// be shown that a setting is within the ceiling, it counts as above it.
package ceiling

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"jobpass/policy"
)

// Exceeds returns each setting by which p grants more than most. Both have passed their checks.
func Exceeds(p, most *policy.Policy) []policy.Problem {
	own, theirs := withBudgetsOnTop(*p), withBudgetsOnTop(*most)
	if theirs.Budget.ModelSent > 0 {
		// A policy that has no such budget sends to models what it may send anywhere.
		own.Budget.ModelSent = cmp.Or(own.Budget.ModelSent, own.Budget.Sent)
	}
	return policyBounds.compare("", reflect.ValueOf(own), reflect.ValueOf(theirs))
}

// withBudgetsOnTop fills in the budgets whose defaults depend on another setting.
func withBudgetsOnTop(p policy.Policy) policy.Policy {
	full := p.Budget.WithDefaults()
	p.Budget.PacedRequests, p.Budget.Fetches, p.Budget.ModelSent = full.PacedRequests, full.Fetches, full.ModelSent
	return p
}

// onTop bounds one of those budgets, for which zero then stands for none.
func onTop[N ~int | ~int64](have, most N) []policy.Problem {
	if most == 0 {
		const lacks = "is %v, and the ceiling has none; set it there, " +
			"or set here the budget.forge_requests or budget.sent that the ceiling sets"
		return unless(have == 0, lacks, have)
	}
	return unless(have <= most, "is %v, and the ceiling allows %v", have, most)
}

// A bound judges a setting of a policy by the ceiling's. The keys of its problems start below the setting.
type bound func(have, most reflect.Value) []policy.Problem

// A table holds a bound for each setting of a struct, by the setting's path.
type table map[string]bound

func (t table) compare(path string, have, most reflect.Value) (found []policy.Problem) {
	judge, hasRow := t[path]
	if !hasRow && have.Kind() == reflect.Struct {
		for field := range have.Type().Fields() {
			own, theirs := have.FieldByIndex(field.Index), most.FieldByIndex(field.Index)
			found = append(found, t.compare(pathOf(path, field), own, theirs)...)
		}
		return found
	}
	if !hasRow {
		judge = same
	}
	return below(path, judge(have, most))
}

// pathOf names a field by its key in a file or, if no file can set it, by its name in Go.
func pathOf(parent string, field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	if key == "-" || key == "" {
		key = field.Name
	}
	return strings.TrimPrefix(parent+"."+key, ".")
}

func below(path string, problems []policy.Problem) []policy.Problem {
	for i := range problems {
		problems[i].Key = path + problems[i].Key
	}
	return problems
}

// by makes a bound of a function that takes the setting's own type.
func by[T any](judge func(have, most T) []policy.Problem) bound {
	return func(have, most reflect.Value) []policy.Problem {
		return judge(have.Interface().(T), most.Interface().(T))
	}
}

func unless(ok bool, format string, args ...any) []policy.Problem {
	if ok {
		return nil
	}
	return []policy.Problem{{Err: fmt.Errorf(format, args...)}}
}

// free is for a setting that grants nothing.
func free(_, _ reflect.Value) []policy.Problem { return nil }

// same quotes neither value, since someone may have pasted a secret in place of its reference.
func same(have, most reflect.Value) []policy.Problem {
	return unless(reflect.DeepEqual(have.Interface(), most.Interface()), "must be the same as the ceiling's")
}

var (
	// permission is a switch that grants more when it is on, and restriction one that grants less.
	permission = by(func(have, most bool) []policy.Problem {
		return unless(!have || most, "is true, and the ceiling's is not")
	})
	restriction = by(func(have, most bool) []policy.Problem {
		return unless(have || !most, "must be true, as the ceiling's is")
	})
)

// atMost bounds a number for which zero stands for a default. With a default of zero, it stands for no limit.
func atMost[N ~int | ~int64 | ~float64](byDefault N) bound {
	return by(func(have, most N) []policy.Problem {
		if most == 0 {
			most = byDefault
		}
		switch {
		case most == 0:
			return nil
		case have == 0 && byDefault == 0:
			return unless(false, "has no limit, and the ceiling allows %v; set one here or under defaults", most)
		case have == 0:
			return unless(byDefault <= most, "is %v unless set, and the ceiling allows %v", byDefault, most)
		}
		return unless(have <= most, "is %v, and the ceiling allows %v", have, most)
	})
}

// eachWithin bounds a list in which every item grants something.
func eachWithin(within func(item, offered string) bool) bound {
	return by(func(have, most []string) []policy.Problem { return outside(have, most, within) })
}

func outside(have, most []string, within func(item, offered string) bool) (found []policy.Problem) {
	for i, item := range have {
		if slices.ContainsFunc(most, func(offered string) bool { return within(item, offered) }) {
			continue
		}
		reason := fmt.Sprintf("%q is not within the ceiling's %q", item, most)
		if strings.Contains(item, "${") {
			reason += "; a claim can hold anything, so the ceiling must list this very text, or OWNER/**"
		}
		found = append(found, policy.Problem{Key: fmt.Sprintf("[%d]", i), Err: errors.New(reason)})
	}
	return found
}

func equal(item, offered string) bool { return item == offered }
