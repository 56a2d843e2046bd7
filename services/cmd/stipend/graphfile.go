package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

var protoPrefix = regexp.MustCompile(`^proto:.`)

// readGraph reads a graph as StartRun takes it, in JSON or YAML.
func readGraph(path string) (*pb.Graph, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	data, graph := []byte(text), new(pb.Graph)
	if !json.Valid(data) {
		data, err = yamlAsJSON(data, graph.ProtoReflect().Descriptor())
	}
	if err == nil {
		err = protojson.Unmarshal(data, graph)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s\nA graph looks like: {nodes: [{id: a, input: {prompt: ...}}, {id: b, after: [a], input: {prompt: ...}}]}",
			path, protoPrefix.ReplaceAllString(err.Error(), ""))
	}
	return graph, nil
}

// yamlAsJSON reads YAML as leniently as a configuration file: keys in any letter case, one value for a list of one, and nothing for no value.
func yamlAsJSON(data []byte, message protoreflect.MessageDescriptor) ([]byte, error) {
	values, err := config.ParseYAML(data)
	if err == nil {
		values, err = fitMessage(values, message, "")
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(values)
}

func fitMessage(given map[string]any, message protoreflect.MessageDescriptor, path string) (_ map[string]any, err error) {
	fields, names := map[string]protoreflect.FieldDescriptor{}, make([]string, message.Fields().Len())
	for i := range names {
		field := message.Fields().Get(i)
		fields[string(field.Name())], fields[strings.ToLower(field.JSONName())], names[i] = field, field, field.JSONName()
	}
	fitted := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		field := fields[strings.ToLower(key)]
		if field == nil {
			return nil, fmt.Errorf("%s%.60s: unknown key; the keys here are %s", path, key, strings.Join(names, ", "))
		} else if _, twice := fitted[field.JSONName()]; twice {
			return nil, fmt.Errorf("%s%s: it is given twice", path, field.JSONName())
		}
		if fitted[field.JSONName()], err = fitField(given[key], field, path+key); err != nil {
			return nil, err
		}
	}
	return fitted, nil
}

func fitField(value any, field protoreflect.FieldDescriptor, path string) (_ any, err error) {
	if value == "" || value == nil {
		return nil, nil
	} else if !field.IsList() {
		return fitValue(value, field, path)
	}
	items, ok := value.([]any)
	if !ok {
		items = []any{value}
	}
	for i := range items {
		if items[i], err = fitValue(items[i], field, fmt.Sprintf("%s[%d]", path, i)); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func fitValue(value any, field protoreflect.FieldDescriptor, path string) (_ any, err error) {
	keys, hasKeys := value.(map[string]any)
	text, isText := value.(string)
	switch message := field.Message(); {
	case message != nil && !hasKeys:
		return nil, fmt.Errorf("%s: expected keys with values", path)
	case message != nil && message.FullName() == "google.protobuf.Struct":
		return keys, nil
	case message != nil:
		return fitMessage(keys, message, path+".")
	case !isText:
		return nil, fmt.Errorf("%s: expected one value, not a list or keys; put text that starts with [ or { in quotes", path)
	case field.Kind() == protoreflect.BoolKind:
		value, err = config.ParseTruth(text)
	case field.Kind() == protoreflect.Int32Kind:
		value, err = config.ParseCount(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}
