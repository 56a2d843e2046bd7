package a2ui

import (
	"fmt"
	"html"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A fault is why a component is dropped.
type fault struct{ rule, field, reason string }

func faultf(rule, format string, args ...any) *fault {
	return &fault{rule: rule, reason: fmt.Sprintf(format, args...)}
}

// in places a fault, if there is one, inside a field.
func (f *fault) in(field string) *fault {
	if f != nil {
		f.field = strings.TrimSuffix(field+"."+f.field, ".")
	}
	return f
}

func expect(ok bool, what string) *fault {
	if ok {
		return nil
	}
	return faultf(RuleCatalog, "expected %s", what)
}

func is[T any](value any) bool { _, ok := value.(T); return ok }

func listOf[T any](value any) bool {
	list, ok := value.([]any)
	return ok && !slices.ContainsFunc(list, func(item any) bool { return !is[T](item) })
}

// checker holds one component to the catalog, without regard to the others or to the data.
type checker struct{ actions []string }

func (c checker) component(value object) *fault {
	name, _ := value["component"].(string)
	def, known := components[name]
	if !known {
		return faultf(RuleCatalog, "the catalog has no component %.64q", name).in("component")
	}
	if value["id"] == "" {
		return expect(false, "a name").in("id")
	}
	return c.fields(value, slices.Concat(common, def.props))
}

func (c checker) fields(value any, props []prop) *fault {
	fields, ok := value.(object)
	if !ok {
		return expect(false, "an object")
	}
	// Models write null for what they mean to leave out.
	maps.DeleteFunc(fields, func(_ string, v any) bool { return v == nil })
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.ContainsFunc(props, func(p prop) bool { return p.name == name }) {
			return faultf(RuleData, "the catalog declares no such property").in(name)
		}
	}
	for _, p := range props {
		if v, given := fields[p.name]; given {
			if f := c.value(v, p); f != nil {
				return f.in(p.name)
			}
		} else if p.required {
			return faultf(RuleCatalog, "it is required").in(p.name)
		}
	}
	return nil
}

var binding = []prop{need("path", kindString)}

func (c checker) value(value any, p prop) *fault {
	fields, _ := value.(object)
	if want, computed := returns[p.kind]; computed && fields["call"] != nil {
		return c.call(fields, want)
	} else if p.kind == kindURL && fields["call"] != nil {
		return faultf(RuleData, "an address cannot be computed")
	}
	if fields["path"] != nil && p.kind <= kindRecords {
		return c.pointer(fields, binding)
	}
	switch p.kind {
	case kindChildren:
		if fields != nil {
			return c.pointer(fields, []prop{need("path", kindString), need("componentId", kindString)})
		}
	case kindAction:
		return c.action(fields)
	case kindObject:
		return c.fields(value, p.fields)
	case kindList, kindConditions:
		list, ok := value.([]any)
		if !ok || len(list) < p.least {
			return expect(false, fmt.Sprintf("a list of at least %d", p.least))
		}
		item := prop{kind: kindObject, fields: p.fields}
		if p.kind == kindConditions {
			item.kind = kindBool
		}
		for i, v := range list {
			if f := c.value(v, item); f != nil {
				return f.in(strconv.Itoa(i))
			}
		}
		return nil
	}
	return literal(value, p)
}

func literal(value any, p prop) *fault {
	text, isText := value.(string)
	switch p.kind {
	case kindText, kindString, kindChild:
		return expect(isText, "a string")
	case kindMarkdown:
		if f := inert(text); f != nil {
			return f
		}
		return expect(isText, "a string")
	case kindNumber, kindFloat:
		return expect(is[float64](value), "a number")
	case kindCount:
		n, ok := value.(float64)
		return expect(ok && n >= 0 && n == math.Trunc(n), "a whole number")
	case kindBool, kindFlag:
		return expect(is[bool](value), "true or false")
	case kindTexts, kindChildren:
		return expect(listOf[string](value), "a list of strings")
	case kindRecords:
		return expect(listOf[object](value), "a list of objects")
	case kindEnum:
		return expect(slices.Contains(p.values, text), "one of "+strings.Join(p.values, ", "))
	case kindIcon:
		drawn, _ := value.(object)
		return expect(slices.Contains(icons, text) || len(drawn) == 1 && is[string](drawn["svgPath"]), "an icon of the catalog")
	case kindURL, kindLink:
		if u, err := url.Parse(text); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || strings.Contains(text, " ") {
			return faultf(RuleData, "expected an http or https address")
		}
		return nil
	}
	return expect(value != nil && !is[object](value), "a string, number, boolean or list")
}

func (c checker) pointer(fields object, props []prop) *fault {
	if f := c.fields(fields, props); f != nil {
		return f
	}
	_, f := split(fields["path"].(string))
	return f.in("path")
}

func (c checker) call(fields object, want string) *fault {
	name, _ := fields["call"].(string)
	def, known := functions[name]
	switch {
	case !known:
		return faultf(RuleData, "the catalog has no function %.64q", name).in("call")
	case def.returns != want && (want != "any" || def.returns == "void"):
		return faultf(RuleCatalog, "%s gives %s, where %s is needed", name, def.returns, want).in("call")
	}
	if f := c.fields(fields, []prop{need("call", kindString), need("args", kindObject, def.props...), enum("returnType", def.returns)}); f != nil {
		return f
	}
	args := fields["args"].(object)
	if template, _ := args["value"].(string); name == "formatString" && (template == "" || strings.Contains(template, "openUrl")) {
		return faultf(RuleData, "a template is written out, and opens no address").in("args.value")
	}
	return expect(name != "length" && name != "numeric" || len(args) > 1, "min or max").in("args")
}

func (c checker) action(fields object) *fault {
	if call, ok := fields["functionCall"].(object); ok && len(fields) == 1 {
		return c.call(call, "void").in("functionCall")
	}
	event, ok := fields["event"].(object)
	if !ok || len(fields) != 1 {
		return faultf(RuleAction, `expected {"event": {"name": ...}}`)
	}
	context, _ := event["context"].(object)
	var keys []prop
	for _, key := range slices.Sorted(maps.Keys(context)) {
		keys = append(keys, may(key, kindValue))
	}
	if len(keys) > maxContext {
		return faultf(RuleAction, "a context has at most %d keys", maxContext).in("event.context")
	}
	if f := c.fields(event, []prop{need("name", kindString), may("context", kindObject, keys...)}); f != nil {
		return f.in("event")
	}
	if name := event["name"].(string); !slices.Contains(c.actions, name) {
		return faultf(RuleAction, "%.64q is not a registered action: use one of %s", name, strings.Join(c.actions, ", ")).in("event.name")
	}
	return nil
}

const maxContext = 100

var (
	activeTag  = regexp.MustCompile(`(?i)<(script|iframe|frame|object|embed|style|link|meta|base|form|svg|math|img)[\s/>]|<[a-z][^<>]*[\s/"']on[a-z]+\s*=`)
	scriptLink = regexp.MustCompile(`(?i)(\]\(<?|\]:<?|<|(href|src)=["']?)(javascript|vbscript|data):`)
)

// inert fails for Markdown that a careless renderer would run. Plain text needs no such check.
func inert(markdown string) *fault {
	if activeTag.MatchString(markdown) || scriptLink.MatchString(strings.Join(strings.Fields(html.UnescapeString(markdown)), "")) {
		return faultf(RuleData, "Markdown may hold no script, embedded content or script address: a Notice or a Table shows such text as it is")
	}
	return nil
}
