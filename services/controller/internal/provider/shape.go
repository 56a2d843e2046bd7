package provider

import (
	"fmt"
	"strings"

	"github.com/segmentio/asm/ascii"
	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"

	"github.com/stipend-run/stipend/pkg/pricing"
)

const (
	// maxDepth and maxFields limit the parts of a request that are inspected. Tool schemas and arguments are not.
	maxDepth  = 32
	maxFields = 256
	// definedToolTokens covers the hidden definition of a tool that the provider defines and the client runs.
	definedToolTokens = 4096
)

// shape is what a request can cost beyond its output cap.
type shape struct {
	// textBytes bounds the tokens of the body's text.
	textBytes int64
	// images are the JSON strings that hold inline images.
	images []string
	// hiddenTokens are what the provider adds for tools that it defines.
	hiddenTokens int64
	// outputs is how many replies are asked for, and extraOutput what else is billed as output.
	outputs, extraOutput int64
	// window names a field whose content only the context window bounds. If
	// mutable, that content is outside the request, so counting it proves nothing.
	window  string
	mutable bool
	// stored are ids of what the provider keeps from earlier replies.
	stored []string
	hosted []hostedTool
	// reruns are further passes over the same input.
	reruns int64
	// others are models besides the named one that may be billed.
	others      []string
	serviceTier string
	region      string
	exposure    pricing.Exposure
	// unbounded is why nothing bounds the request, on any provider.
	unbounded string
	err       error
}

// hostedTool is something that the provider runs, with more passes of the model.
type hostedTool struct {
	name string
	// uses is zero if the request sets no limit. limit is the field that would.
	uses  int64
	limit string
}

func (s *shape) invalid(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

// fields reads an object that bears on cost. A repeated key is refused: the provider might read the other one.
func (s *shape) fields(value gjson.Result, where string) object {
	fields := fieldsOf(value)
	if len(fields) > maxFields {
		s.invalid("%s has more than %d fields", where, maxFields)
		return nil
	}
	for i, f := range fields {
		if fields.find(f.key) < i {
			s.invalid("%s has the field %.60q twice", where, f.key)
		}
	}
	return fields
}

// each visits the objects of a list, or a lone object.
func (s *shape) each(value gjson.Result, where string, depth int, visit func(object)) {
	switch {
	case depth > maxDepth:
		s.invalid("%s is nested more than %d deep", where, maxDepth)
	case value.IsObject():
		visit(s.fields(value, where))
	case value.IsArray():
		for item := range members(value.Raw) {
			if s.each(gjson.Parse(item), where, depth+1, visit); s.err != nil {
				break
			}
		}
	}
}

// nested visits the objects under a key, and spares a long string from being decoded.
func (s *shape) nested(parent object, key string, depth int, visit func(object)) {
	if i := parent.find(key); i >= 0 && (parent[i].raw[0] == '[' || parent[i].raw[0] == '{') {
		s.each(gjson.Parse(parent[i].raw), key, depth+1, visit)
	}
}

// image is billed by its pixels. Its bytes count as text too, until a recount.
func (s *shape) image(data gjson.Result) {
	s.images = append(s.images, data.Raw)
	s.exposure.Media = true
}

// imageURL takes an image that is inline, as a data URL, or elsewhere.
func (s *shape) imageURL(url gjson.Result, field string) {
	if strings.HasPrefix(url.Str, "data:image/") {
		s.image(url)
	} else {
		s.media(field, url, !strings.HasPrefix(url.Str, "data:"))
	}
}

// media is a document, audio or video, or anything that the request only refers to.
func (s *shape) media(field string, data gjson.Result, referenced bool) {
	s.textBytes -= int64(len(data.Raw))
	s.window, s.mutable = field, s.mutable || referenced
	s.exposure.Media = true
}

func (s *shape) context(field string) { s.window, s.mutable = field, true }

// textBound is the most bytes that JSON text can be for a tokenizer: as it is, or with its strings normalised.
// Tokenizers never make more than a token of a byte.
func textBound(text string) int64 {
	bound := int64(len(text))
	if cannotGrow(text) {
		return bound
	}
	eachString(text, func(raw string) {
		if !cannotGrow(raw) {
			decoded := gjson.Parse(raw).Str
			bound += int64(max(0, len(norm.NFC.String(decoded))-len(raw), len(norm.NFKC.String(decoded))-len(raw)))
		}
	})
	return bound
}

// cannotGrow reports whether JSON text is plainly in both normal forms already, with no character hidden in an escape.
func cannotGrow(text string) bool {
	return !strings.Contains(text, `\u`) && (ascii.ValidString(text) || norm.NFKC.QuickSpanString(text) == len(text))
}
