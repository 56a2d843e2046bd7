// Package schema checks JSON against a JSON Schema. A schema can refer to no file and no address.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// maxBytes limits a schema, which is sent to a model with every call.
const maxBytes = 256 << 10

// Schema is safe for concurrent use.
type Schema struct {
	// JSON is the schema's text.
	JSON     string
	compiled *jsonschema.Schema
}

// New compiles a schema from any value that encodes as one.
func New(value any) (*Schema, error) {
	text, err := Encode(value)
	if err != nil {
		return nil, err
	} else if len(text) > maxBytes {
		return nil, fmt.Errorf("the schema has %d bytes, and the limit is %d", len(text), maxBytes)
	}
	document, err := Decode(text)
	if err != nil {
		return nil, err
	}
	const name = "urn:stipend:schema"
	s, compiler := &Schema{JSON: text}, jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err = compiler.AddResource(name, document); err == nil {
		s.compiled, err = compiler.Compile(name)
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = brief(invalid.Err)
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a JSON Schema: %w", err)
	}
	return s, nil
}

// Check says how a value from [Decode] breaks the schema, if it does.
func (s *Schema) Check(value any) error { return brief(s.compiled.Validate(value)) }

// Find returns the JSON in a model's reply, if that matches the schema. Prose and code fences around it are dropped.
func (s *Schema) Find(reply string) (string, error) {
	text := strings.TrimSpace(reply)
	if _, fenced, found := strings.Cut(text, "```"); found && !json.Valid([]byte(text)) {
		text = strings.TrimPrefix(fenced, "json")
	}
	var raw json.RawMessage
	if start := strings.IndexAny(text, "{["); start > 0 && !json.Valid([]byte(text)) {
		text = text[start:]
	}
	if err := json.NewDecoder(strings.NewReader(text)).Decode(&raw); err != nil {
		return "", fmt.Errorf("it is not JSON: %w", err)
	}
	value, err := Decode(string(raw))
	if err == nil {
		err = s.Check(value)
	}
	return string(raw), err
}

// Decode reads one JSON value, and keeps the digits of its numbers.
func Decode(text string) (any, error) { return jsonschema.UnmarshalJSON(strings.NewReader(text)) }

// Encode writes a value in one form: no spaces, each key once and in order, and markup as it is.
func Encode(value any) (string, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// brief puts a validator's first few findings on one line, without its heading.
func brief(err error) error {
	if err == nil {
		return nil
	}
	const most = 8
	lines := strings.Split(err.Error(), "\n")
	lines = lines[min(1, len(lines)-1):min(len(lines), most)]
	for i, line := range lines {
		lines[i] = strings.TrimPrefix(strings.TrimLeft(line, " -"), "at '': ")
	}
	return errors.New(strings.Join(lines, "; "))
}
