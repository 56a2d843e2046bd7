package provider

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// object is a JSON object's fields in their order, with the values as they came.
type object []field

type field struct {
	key, raw string
}

// find ignores letter case, as some servers do.
func (o object) find(key string) int {
	return slices.IndexFunc(o, func(f field) bool { return strings.EqualFold(f.key, key) })
}

func (o object) get(key string) gjson.Result {
	if i := o.find(key); i >= 0 {
		return gjson.Parse(o[i].raw)
	}
	return gjson.Result{}
}

// has reports whether a field is there with a value that asks for something.
func (o object) has(key string) bool {
	switch value := o.get(key); {
	case value.IsArray():
		return value.Get("0").Exists()
	default:
		return value.Type != gjson.Null && value.Type != gjson.False && value.Raw != `""`
	}
}

func (o *object) set(key, raw string) {
	if i := o.find(key); i >= 0 {
		(*o)[i] = field{key, raw}
	} else {
		*o = append(*o, field{key, raw})
	}
}

// setIn sets a field of the object under key, which it creates if need be.
func (o *object) setIn(key, inner, raw string) {
	nested := fieldsOf(o.get(key))
	nested.set(inner, raw)
	o.set(key, nested.String())
}

func (o *object) remove(keys ...string) {
	for _, key := range keys {
		if i := o.find(key); i >= 0 {
			*o = slices.Delete(*o, i, i+1)
		}
	}
}

func (o object) encode() []byte {
	size := 2
	for _, f := range o {
		size += len(f.key) + len(f.raw) + 4
	}
	out := append(make([]byte, 0, size), '{')
	for i, f := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(gjson.AppendJSONString(out, f.key), ':'), f.raw...)
	}
	return append(out, '}')
}

func (o object) String() string { return string(o.encode()) }

func fieldsOf(value gjson.Result) object {
	if !value.IsObject() {
		return nil
	}
	fields, key := make(object, 0, 6), ""
	for raw := range members(value.Raw) {
		if key == "" {
			key = raw
		} else {
			fields, key = append(fields, field{gjson.Parse(key).Str, raw}), ""
		}
	}
	return fields
}

// quote writes a JSON string, and leaves HTML alone: escapes would only loosen the bound.
func quote(text string) string {
	var out strings.Builder
	out.Grow(len(text) + 16)
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return out.String()[:out.Len()-1]
}

func list(items []string) string { return "[" + strings.Join(items, ",") + "]" }

func checkJSON(body string) error {
	// gjson is the faster, and recurses without a limit; encoding/json stops at 10,000 levels.
	if strings.Count(body, "[")+strings.Count(body, "{") < 10_000 && gjson.Valid(body) {
		return nil
	}
	var raw json.RawMessage
	if err := json.Unmarshal([]byte(body), &raw); err != nil {
		return errors.New("the body is not valid JSON: " + err.Error())
	}
	return nil
}
