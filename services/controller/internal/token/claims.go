package token

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// claims are a verified token's. Numbers keep their digits.
type claims map[string]json.RawMessage

var errUnverified = errors.New("its email claim counts only with email_verified: true")

// find returns a claim. A name that no claim has whole may lead into an object, with a dot.
func (c claims) find(name string) (gjson.Result, error) {
	// Many issuers let a user type any address.
	if name == "email" && gjson.ParseBytes(c["email_verified"]).String() != "true" {
		return gjson.Result{}, errUnverified
	}
	if value, ok := c[name]; ok {
		return gjson.ParseBytes(value), nil
	}
	for i, r := range name {
		var inner claims
		if r == '.' && json.Unmarshal(c[name[:i]], &inner) == nil {
			return inner.find(name[i+1:])
		}
	}
	return gjson.Result{}, fmt.Errorf("it has no %s claim", name)
}

// text is "" for anything but a string, a number or a truth value.
func text(value gjson.Result) string {
	if value.IsArray() || value.IsObject() {
		return ""
	}
	return value.String()
}

// one returns a claim that has a single value.
func (c claims) one(name string) (string, error) {
	value, err := c.find(name)
	if err == nil && text(value) == "" {
		err = fmt.Errorf("its %s claim is empty, or is not one value", name)
	}
	return text(value), err
}

// meet fails unless each claim, or an item of it, has one of its wanted values. The error does not give those away.
func (c claims) meet(required map[string][]string) error {
	for _, name := range slices.Sorted(maps.Keys(required)) {
		value, err := c.find(name)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(value.Array(), func(item gjson.Result) bool {
			return slices.ContainsFunc(required[name], func(pattern string) bool { return matches(pattern, text(item)) })
		}) {
			return fmt.Errorf("its %s claim does not have a required value", name)
		}
	}
	return nil
}

func matches(pattern, value string) bool {
	before, after, wild := strings.Cut(pattern, "*")
	rest, ok := strings.CutPrefix(value, before)
	return value != "" && ok && (rest == "" && !wild || wild && strings.HasSuffix(rest, after))
}
