// Package answer says whether two short answers are the same. The cascade's agreement check, the
// tuner that predicts it and the eval's scorer all use it. In doubt, two answers differ.
package answer

import (
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"

	"github.com/stipend-run/stipend/pkg/schema"
)

// Value is an answer in a form to compare. The zero Value is no answer, and is the same as no other.
type Value struct {
	text string
	// A number has its exact value in text, and may have a currency and a unit.
	number         bool
	currency, unit string
}

// mostStarts limits how many braces are tried as the start of a reply's JSON.
const mostStarts = 64

// Of returns a reply's value: that of a field of the JSON in it, or with no field the whole text's.
// The JSON may have prose around it and raw line breaks in its strings, as models write it.
func Of(reply, field string) Value {
	if field == "" {
		return parse(reply)
	}
	for range mostStarts {
		start := strings.IndexByte(reply, '{')
		if start < 0 {
			break
		}
		object := gjson.Get("["+reply[start:], "0").Raw
		if found := gjson.Get(object, field); found.Type == gjson.String {
			return parse(found.Str)
		} else if found.Exists() && found.Type != gjson.Null {
			return parse(found.Raw)
		}
		reply = reply[start+max(1, len(object)):]
	}
	return Value{}
}

var (
	quantity = regexp.MustCompile(`^([-+]?)(\p{Sc}?) ?([-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)(?:\.\d+)?|\.\d+))( ?%| \pL{2,})?$`)
	// scales are words that change a number, where a unit only names what it counts.
	scales = []string{"dozen", "hundred", "thousand", "million", "billion", "trillion", "lakh", "crore", "mn", "bn", "squared", "cubed", "pi", "am", "pm", "bc", "bce"}
)

func parse(text string) Value {
	const longestNumber = 100
	if text = strings.TrimSpace(text); strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
		if value, err := schema.Decode(text); err == nil {
			text, _ = schema.Encode(value) // it came from JSON
		}
	}
	text = strings.TrimSuffix(strings.Join(strings.Fields(strings.ToLower(norm.NFC.String(text))), " "), ".")
	if len(text) > longestNumber {
		return Value{text: text}
	}
	if parts := quantity.FindStringSubmatch(text); parts != nil {
		unit := strings.TrimSuffix(strings.TrimSpace(parts[4]), "s")
		if exact, ok := new(big.Rat).SetString(parts[1] + strings.ReplaceAll(parts[3], ",", "")); ok && !slices.Contains(scales, unit) {
			return Value{text: exact.RatString(), number: true, currency: parts[2], unit: unit}
		}
	}
	return Value{text: text}
}

// Empty reports whether there is no answer.
func (v Value) Empty() bool { return v.text == "" }

// Same ignores letter case, spacing and a final full stop. Numbers are the same if their values are,
// and their currencies and units too where both have one: "$1,200.00" is "1200", and "5 hours" is not "5 days".
func (v Value) Same(other Value) bool {
	fits := func(a, b string) bool { return a == b || a == "" || b == "" }
	return !v.Empty() && v.text == other.text && v.number == other.number && fits(v.currency, other.currency) && fits(v.unit, other.unit)
}
