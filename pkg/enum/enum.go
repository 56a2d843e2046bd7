// Package enum names protobuf enum values in tables, labels, attributes and alerts.
package enum

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Word gives a value without its prefix, in lower case, and "" for an unspecified or unknown one.
func Word(value protoreflect.Enum) string {
	values := value.Descriptor().Values()
	known := values.ByNumber(value.Number())
	if known == nil || value.Number() == 0 {
		return ""
	}
	prefix := strings.TrimSuffix(string(values.Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(string(known.Name()), prefix))
}
