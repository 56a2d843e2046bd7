package a2ui

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const commonTypes = "https://a2ui.org/specification/v0_9/common_types.json#/$defs/"

// Catalog gives the catalog as a JSON Schema: what A2UI's own schemas call catalog.json.
func Catalog() map[string]any {
	componentSchemas, functionSchemas := object{}, object{}
	var anyComponent, anyFunction []any
	for _, name := range slices.Sorted(maps.Keys(components)) {
		schema := objectSchema(slices.Concat(common, components[name].props))
		schema["description"] = components[name].about
		schema["properties"].(object)["component"] = object{"const": name}
		componentSchemas[name], anyComponent = schema, append(anyComponent, object{"$ref": "#/components/" + name})
	}
	for _, name := range slices.Sorted(maps.Keys(functions)) {
		schema := objectSchema([]prop{need("call", kindString), need("args", kindObject, functions[name].props...)})
		maps.Copy(schema["properties"].(object), object{"call": object{"const": name}, "returnType": object{"const": functions[name].returns}})
		functionSchemas[name], anyFunction = schema, append(anyFunction, object{"$ref": "#/functions/" + name})
	}
	return object{
		"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Stipend catalog", "catalogId": CatalogID,
		"components": componentSchemas, "functions": functionSchemas,
		"$defs": object{"anyComponent": object{"oneOf": anyComponent}, "anyFunction": object{"oneOf": anyFunction}, "theme": object{"type": "object"}},
	}
}

func objectSchema(props []prop) object {
	properties, required := object{}, []any{}
	for _, p := range props {
		if properties[p.name] = p.schema(); p.required {
			required = append(required, p.name)
		}
	}
	return object{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

func (p prop) schema() object {
	ref := func(name string) object { return object{"$ref": commonTypes + name} }
	oneOf := func(values []string) object {
		list := make([]any, len(values))
		for i, v := range values {
			list[i] = v
		}
		return object{"type": "string", "enum": list}
	}
	switch p.kind {
	case kindIcon:
		return object{"oneOf": []any{oneOf(icons), objectSchema([]prop{need("svgPath", kindString)}), ref("DataBinding")}}
	case kindRecords:
		return object{"oneOf": []any{object{"type": "array", "items": object{"type": "object"}}, ref("DataBinding")}}
	case kindEnum:
		return oneOf(p.values)
	case kindObject:
		return objectSchema(p.fields)
	case kindList:
		return object{"type": "array", "minItems": p.least, "items": objectSchema(p.fields)}
	case kindConditions:
		return object{"type": "array", "minItems": p.least, "items": ref("DynamicBoolean")}
	}
	if names := kindNames[p.kind]; names.common != "" {
		return ref(names.common)
	}
	return object{"type": kindNames[p.kind].plain}
}

// kindNames give each kind in plain words, and among A2UI's common types if it is one.
var kindNames = map[kind]struct{ plain, common string }{
	kindText: {"string", "DynamicString"}, kindMarkdown: {"string", "DynamicString"}, kindURL: {"https address", "DynamicString"},
	kindNumber: {"number", "DynamicNumber"}, kindBool: {"boolean", "DynamicBoolean"}, kindTexts: {"[string]", "DynamicStringList"},
	kindValue: {"string or number", "DynamicValue"}, kindChild: {"id", "ComponentId"}, kindChildren: {"[id]", "ChildList"},
	kindAction: {"action", "Action"}, kindIcon: {"string", ""}, kindRecords: {"[object]", ""},
	kindString: {"string", ""}, kindLink: {"string", ""}, kindFloat: {"number", ""}, kindCount: {"integer", ""}, kindFlag: {"boolean", ""},
}

// Instructions tell a model how to write a surface that [Parse] keeps whole. They are short, since every call pays for them.
func Instructions(actions ...string) string {
	if len(actions) == 0 {
		actions = Actions
	}
	var text strings.Builder
	fmt.Fprintf(&text, `Give your answer as an A2UI surface: one JSON object and nothing else, like this.
{"components":[{"id":"root","component":"Column","children":["title","table"]},{"id":"title","component":"Text","text":"Prices","variant":"h2"},{"id":"table","component":"Table","columns":[{"key":"name","label":"Name"}],"rows":{"path":"/rows"}}],"data":{"rows":[{"name":"Tea"}]}}
The list is flat. One component has the id "root", and parents name their children by id.
A shown value is a literal, or {"path":"/pointer"} into data. Bind each input's value to a path.
An action is {"event":{"name":NAME,"context":{"key":{"path":"/pointer"}}}}, where NAME is one of: %s.
Use only these components and properties ("?" marks an optional one). Write no HTML and no code.
`, strings.Join(actions, ", "))
	for _, name := range slices.Sorted(maps.Keys(components)) {
		fmt.Fprintf(&text, "%s%s %s\n", name, signature(components[name].props), components[name].about)
	}
	return text.String()
}

// untold are properties that a model does well without.
var untold = []string{"checks", "validationRegexp", "justify", "align", "fit", "listStyle", "displayStyle", "filterable", "axis", "direction"}

func signature(props []prop) string {
	var parts []string
	for _, p := range props {
		name, what := p.name, kindNames[p.kind].plain
		if !p.required {
			name += "?"
		}
		switch p.kind {
		case kindEnum:
			what = strings.Join(p.values, "|")
		case kindList:
			what = "[" + signature(p.fields) + "]"
		}
		if !slices.Contains(untold, p.name) {
			parts = append(parts, name+":"+what)
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
