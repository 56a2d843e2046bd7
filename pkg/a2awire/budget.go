// Package a2awire is what both ends of a delegation agree on: the budget extension, how parts read as text, and what a card's signature covers.
package a2awire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

const (
	// Budget names the extension, and is its key in metadata.
	Budget = "urn:stipend:a2a:budget:v1"
	// SkillKey, in a message's metadata, picks one of the card's skills.
	SkillKey = "skill"
)

// What a task that needs input waits for.
const (
	ForApproval = "approval"
	ForTopUp    = "top-up"
)

// Decimal is an amount as it was written, whether as a string or as a number.
type Decimal string

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Decimal) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(d))
	}
	var number json.Number
	if json.Unmarshal(data, &number) != nil {
		return errors.New(`an amount is a string like "0.50"`)
	}
	*d = Decimal(number)
	return nil
}

// Grant goes out with a task's first message.
type Grant struct {
	Ceiling  Decimal `json:"ceiling,omitempty"`
	Currency string  `json:"currency,omitempty"`
	// Pause asks for a top-up at the ceiling, in place of ending there.
	Pause     bool   `json:"pause,omitempty"`
	Principal string `json:"principal,omitempty"`
}

// Bill comes back with a task. It is final once the task has ended.
type Bill struct {
	Ceiling     Decimal `json:"ceiling"`
	Currency    string  `json:"currency"`
	Spent       Decimal `json:"spent"`
	Unconfirmed Decimal `json:"unconfirmed"`
	Held        Decimal `json:"held"`
	// Partial says that a budget or a limit cut the work short.
	Partial  bool   `json:"partial,omitempty"`
	WaitsFor string `json:"waitsFor,omitempty"`
	// Simulated says that no real money was spent.
	Simulated bool `json:"simulated,omitempty"`
}

// Object gives a value as the plain maps that every binding can carry.
func Object(value any) (object map[string]any) {
	data, _ := json.Marshal(value) // it is one of our own types
	_ = json.Unmarshal(data, &object)
	return object
}

// Read decodes a value of metadata or of a data part. If strict, it refuses unknown fields, so that a misspelt ceiling is never ignored.
func Read(value, into any, strict bool) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if strict {
		decoder.DisallowUnknownFields()
	}
	err = decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %s", strings.TrimSpace("its value "+wrong.Field), wrong.Value)
	}
	return err
}

// Text gives parts as a model reads them. Whole is false if a file among them could only be named.
func Text(parts a2a.ContentParts) (text string, whole bool) {
	var texts []string
	whole = true
	for _, part := range parts {
		if part == nil {
			continue
		}
		switch content := part.Content.(type) {
		case a2a.Text:
			texts = append(texts, string(content))
		case a2a.Data:
			data, _ := json.Marshal(content.Value) // it came from JSON
			texts = append(texts, string(data))
		case a2a.URL:
			texts, whole = append(texts, fmt.Sprintf("[file %s]", content)), false
		case a2a.Raw:
			if isText(part.MediaType, content) {
				texts = append(texts, strings.TrimPrefix(string(content), "\ufeff"))
			} else {
				texts, whole = append(texts, fmt.Sprintf("[file %q, %s, %d bytes]", part.Filename, part.MediaType, len(content))), false
			}
		}
	}
	return strings.Join(texts, "\n"), whole
}

func isText(mediaType string, content []byte) bool {
	kind, _, _ := mime.ParseMediaType(mediaType)
	return (strings.HasPrefix(kind, "text/") || kind == "application/json") && utf8.Valid(content)
}
