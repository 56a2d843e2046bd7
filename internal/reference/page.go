package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

const preface = `<!-- Code generated from proto/ by make generate. DO NOT EDIT. -->

# API reference

Every service that users can call, with the types that it takes and returns. [api.md](api.md) covers protocols, keys and errors.
A method's path is ` + "`/stipend.v1.SERVICE/METHOD`" + `. Fields have their JSON names; the names in the proto, which some descriptions use, are accepted too.
In JSON, a 64-bit integer is a string, bytes are base64, a Duration is like ` + "`\"30s\"`" + `, a Timestamp is RFC 3339 and a Struct is any object.

`

// asText keeps a comment from being read as Markdown or HTML.
var asText = strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`, `"_"`, `"\_"`)

// writer notes each type that it links to, so that the page describes exactly those.
type writer struct {
	strings.Builder
	types map[protoreflect.FullName]protoreflect.Descriptor
}

func page(services []protoreflect.ServiceDescriptor) string {
	w := &writer{types: map[protoreflect.FullName]protoreflect.Descriptor{}}
	fmt.Fprint(w, preface)
	for _, service := range services {
		fmt.Fprintf(w, "- %s\n", link(service))
	}
	for _, service := range services {
		w.heading("##", service, "Method", "Request", "Response")
		for _, method := range all(service.Methods()) {
			response := link(method.Output())
			if method.IsStreamingServer() {
				response = "stream of " + response
			}
			w.row(method, string(method.Name()), link(method.Input()), response)
			w.reach(method.Input())
			w.reach(method.Output())
		}
	}
	fmt.Fprint(w, "\n## Types\n")
	for _, d := range slices.SortedFunc(maps.Values(w.types), byName) {
		w.describe(d)
	}
	return w.String()
}

func (w *writer) reach(d protoreflect.Descriptor) {
	if d == nil || d.ParentFile().Package() != protoPackage || w.types[d.FullName()] != nil {
		return
	}
	w.types[d.FullName()] = d
	if message, ok := d.(protoreflect.MessageDescriptor); ok {
		for _, field := range all(message.Fields()) {
			w.reach(named(field))
		}
	}
}

func (w *writer) describe(d protoreflect.Descriptor) {
	switch d := d.(type) {
	case protoreflect.EnumDescriptor:
		w.heading("###", d, "Value")
		for _, value := range all(d.Values()) {
			w.row(value, string(value.Name()))
		}
	case protoreflect.MessageDescriptor:
		if d.Fields().Len() == 0 {
			w.heading("###", d)
			fmt.Fprint(w, "No fields.\n")
			return
		}
		w.heading("###", d, "Field", "Type")
		for _, field := range all(d.Fields()) {
			w.row(field, field.JSONName(), typeOf(field))
		}
	}
}

// heading starts a section, and its table if it has columns.
func (w *writer) heading(level string, d protoreflect.Descriptor, columns ...string) {
	fmt.Fprintf(w, "\n%s %s\n\n", level, name(d))
	if text := comment(d); text != "" {
		fmt.Fprintf(w, "%s\n\n", asText.Replace(text))
	}
	if len(columns) > 0 {
		fmt.Fprintf(w, "| %s | Description |\n%s|\n", strings.Join(columns, " | "), strings.Repeat("|---", len(columns)+1))
	}
}

func (w *writer) row(d protoreflect.Descriptor, label string, cells ...string) {
	fmt.Fprintf(w, "| `%s` | %s |\n", label, strings.Join(append(cells, asText.Replace(comment(d))), " | "))
}

// named is the message or enum of a field's values, or nil.
func named(field protoreflect.FieldDescriptor) protoreflect.Descriptor {
	switch {
	case field.IsMap():
		return named(field.MapValue())
	case field.Message() != nil:
		return field.Message()
	case field.Enum() != nil:
		return field.Enum()
	}
	return nil
}

func typeOf(field protoreflect.FieldDescriptor) string {
	text := field.Kind().String()
	if d := named(field); d != nil {
		text = link(d)
	}
	switch {
	case field.IsMap():
		return fmt.Sprintf("map of %s to %s", typeOf(field.MapKey()), typeOf(field.MapValue()))
	case field.IsList():
		return "list of " + text
	case field.HasOptionalKeyword():
		return "optional " + text
	case field.ContainingOneof() != nil:
		return fmt.Sprintf("%s, one of `%s`", text, field.ContainingOneof().Name())
	}
	return text
}

func name(d protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(d.FullName()), protoPackage+".")
}

func link(d protoreflect.Descriptor) string {
	if d.ParentFile().Package() != protoPackage {
		return string(d.Name())
	}
	return fmt.Sprintf("[%s](#%s)", name(d), strings.ToLower(strings.ReplaceAll(name(d), ".", "")))
}
