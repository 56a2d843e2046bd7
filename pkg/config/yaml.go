package config

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-viper/mapstructure/v2"
	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"
	"go.yaml.in/yaml/v3"
)

// verbatim are the keys whose values go on to others as JSON, and so keep their YAML types.
var verbatim = []string{"params", "schema", "body", "arguments"}

// ParseYAML reads one document of keys and values. Scalars stay text, so that an amount means exactly its digits.
func ParseYAML(data []byte) (map[string]any, error) {
	values, decoder := map[string]any{}, yaml.NewDecoder(bytes.NewReader(data))
	for found := false; ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w%s", err, invisibleCause(data))
		}
		switch root := document.Content[0]; {
		case root.Tag == "!!null":
			continue
		case found:
			return nil, fmt.Errorf("line %d: a second document starts here: remove the --- before it", root.Line)
		case root.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: expected keys with values", root.Line)
		}
		eachText(&document, keepText)
		if err := document.Decode(&values); err != nil {
			return nil, err
		}
		found = true
	}
}

// invisibleCause names what a pasted file often has, and the parser's own message does not.
func invisibleCause(data []byte) string {
	for i, line := range strings.Split(string(data), "\n") {
		indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
		for cause, found := range map[string]bool{
			"is indented with a tab: use spaces":               strings.Contains(indent, "\t") && strings.TrimSpace(line) != "",
			"has a no-break space: type an ordinary one there": strings.ContainsRune(line, '\u00a0'),
			"is a Markdown fence: remove it":                   strings.HasPrefix(line, "```"),
		} {
			if found {
				return fmt.Sprintf(" (line %d %s)", i+1, cause)
			}
		}
	}
	return ""
}

func keepText(scalar *yaml.Node) {
	if scalar.Tag == "!!null" {
		scalar.Value = ""
	}
	scalar.Tag = "!!str"
}

// eachText visits the scalars that are read as text.
func eachText(node *yaml.Node, visit func(scalar *yaml.Node)) {
	if node.Kind == yaml.ScalarNode && node.Tag != "!!merge" {
		visit(node)
	}
	for i, child := range node.Content {
		if node.Kind != yaml.MappingNode || i%2 == 0 || !slices.Contains(verbatim, strings.ToLower(node.Content[i-1].Value)) {
			eachText(child, visit)
		}
	}
}

// decode sets the fields that values names, and leaves the others. Prefix is the key that values stands under.
func (f *file) decode(prefix string, values map[string]any, into any) {
	// Names hold dots and slashes, so no character may split a key.
	k := koanf.New("\x00")
	var meta mapstructure.Metadata
	err := k.Load(confmap.Provider(values, ""), nil)
	if err == nil {
		err = k.UnmarshalWithConf("", into, koanf.UnmarshalConf{Tag: "yaml", DecoderConfig: &mapstructure.DecoderConfig{
			DecodeHook: mapstructure.DecodeHookFuncValue(fromText), Metadata: &meta, SquashTagOption: "inline",
		}})
	}
	key := func(name string) string {
		return strings.Trim(prefix+"."+strings.NewReplacer("[", ".", "]", "").Replace(name), ".")
	}
	f.report(err, "", key)
	slices.Sort(meta.Unused)
	for _, name := range meta.Unused {
		if near := nearest(name[strings.LastIndexByte(name, '.')+1:], keysOf(reflect.TypeOf(into))); near != "" {
			f.fault(key(name), "unknown key: did you mean %s?", near)
		} else {
			f.fault(key(name), "unknown key")
		}
	}
}

// report turns each leaf of a decoder's error into a fault.
func (f *file) report(err error, name string, key func(string) string) {
	//nolint:errorlint // it walks the tree of errors itself
	switch e := err.(type) {
	case nil:
	case interface{ Unwrap() []error }:
		for _, err := range e.Unwrap() {
			f.report(err, name, key)
		}
	case *mapstructure.DecodeError:
		f.report(e.Unwrap(), e.Name(), key)
	default:
		if _, nested := errors.AsType[*mapstructure.DecodeError](err); nested {
			f.report(errors.Unwrap(err), name, key)
		} else {
			f.fault(key(name), "%v", err)
		}
	}
}

func keysOf(t reflect.Type) (keys []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice:
		return keysOf(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if tag, ok := field.Tag.Lookup("yaml"); ok && tag != "-" {
				name, _, _ := strings.Cut(tag, ",")
				keys = append(append(keys, name), keysOf(field.Type)...)
			}
		}
	default:
	}
	return keys
}

// fromText converts a scalar to the type of its field.
func fromText(from, to reflect.Value) (any, error) {
	text, isText := reflect.TypeAssert[string](from)
	if to.Kind() == reflect.Slice && to.CanSet() {
		to.SetZero() // a list replaces the default; the decoder would write over it in place
	}
	if !isText {
		if kind := to.Kind(); kind < reflect.Array && (kind != reflect.Bool || from.Kind() != kind) || kind == reflect.String {
			return nil, errors.New("expected one value, not a list or keys")
		}
		return from.Interface(), nil
	}
	if target, ok := reflect.TypeAssert[encoding.TextUnmarshaler](reflect.New(to.Type())); ok {
		return target, target.UnmarshalText([]byte(text))
	}
	if to.Type() == reflect.TypeFor[time.Duration]() {
		return ParseLength(text)
	}
	switch to.Kind() {
	case reflect.Int, reflect.Int32, reflect.Int64:
		return ParseCount(text)
	case reflect.Bool:
		return ParseTruth(text)
	case reflect.Map, reflect.Struct:
		if text != "" {
			return nil, fmt.Errorf("expected keys with values, not %.60q", text)
		}
		return map[string]any{}, nil
	case reflect.Slice:
		if text == "" {
			return []any{}, nil
		}
		return []any{text}, nil
	default:
		return text, nil
	}
}

// ParseCount reads a scalar that is a whole number.
func ParseCount(text string) (uint64, error) {
	n, err := strconv.ParseUint(strings.ReplaceAll(text, "_", ""), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%.60q is not a whole number from 0 to 2147483647", text)
	}
	return n, nil
}

// ParseTruth reads a scalar such as true, No or on.
func ParseTruth(text string) (truth bool, err error) {
	if err := yaml.Unmarshal([]byte(strings.ToLower(text)), &truth); err != nil || text == "" {
		return false, fmt.Errorf("%.60q is not true or false", text)
	}
	return truth, nil
}
