package a2awire

import (
	"encoding/json"

	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"
)

// SignedForms gives the forms of a card that SDKs sign and verify. The Go SDK takes the card as it is served.
// The Python SDK keeps only the fields of A2A 1.0 that are not empty, and the JavaScript SDK loses securitySchemes besides.
func SignedForms(served []byte) [][]byte {
	card := new(a2apb.AgentCard)
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(served, card) != nil {
		return [][]byte{served}
	}
	var fields map[string]any
	known, _ := protojson.Marshal(card) // these only convert what has just been read
	_ = json.Unmarshal(known, &fields)
	reduced, _ := json.Marshal(withoutEmpty(fields))
	delete(fields, "securitySchemes")
	least, _ := json.Marshal(fields)
	return [][]byte{served, reduced, least}
}

// withoutEmpty returns nil for a value that has nothing in it.
func withoutEmpty(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			if value[name] = withoutEmpty(field); value[name] == nil {
				delete(value, name)
			}
		}
		if len(value) == 0 {
			return nil
		}
	case []any:
		var kept []any
		for _, item := range value {
			if item = withoutEmpty(item); item != nil {
				kept = append(kept, item)
			}
		}
		if kept == nil {
			return nil
		}
		return kept
	case string:
		if value == "" {
			return nil
		}
	}
	return value
}
