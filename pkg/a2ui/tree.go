package a2ui

import (
	"fmt"
	"slices"
	"strings"
)

// tree checks components against each other and against the data.
type tree struct {
	*Surface
	kept  map[string]object
	order []string
	// gone are the ids that were dropped, which a report has already explained.
	gone map[string]bool
	// written are the paths that inputs write.
	written  map[string]bool
	rendered int
}

func (t *tree) drop(id string, f *fault) {
	delete(t.kept, id)
	t.gone[id] = true
	t.report(id, f)
}

// each visits the properties that fields has, and those of the objects in its lists, until a visit finds a fault.
func each(fields object, props []prop, visit func(owner object, p prop) *fault) *fault {
	for _, p := range props {
		if list, _ := fields[p.name].([]any); p.kind == kindList {
			for _, item := range list {
				if f := each(item.(object), p.fields, visit); f != nil {
					return f.in(p.name)
				}
			}
		} else if fields[p.name] != nil {
			if f := visit(fields, p); f != nil {
				return f.in(p.name)
			}
		}
	}
	return nil
}

func propsOf(c object) []prop { return components[c["component"].(string)].props }

// link leaves a tree below the root. A list of children loses only the bad ones; any other parent goes with its child.
func (t *tree) link() {
	open, done := map[string]bool{}, map[string]bool{}
	var reach func(id string) *fault
	reach = func(id string) *fault {
		if open[id] {
			return faultf(RuleCycle, "%.64q contains itself", id)
		}
		if c := t.kept[id]; c != nil && !done[id] {
			open[id] = true
			f := each(c, propsOf(c), func(owner object, p prop) *fault {
				if p.kind != kindChild && p.kind != kindChildren {
					return nil
				}
				switch value := owner[p.name].(type) {
				case string:
					return reach(value)
				case object:
					return reach(value["componentId"].(string))
				case []any:
					owner[p.name] = slices.DeleteFunc(value, func(child any) bool {
						f := reach(child.(string))
						if f != nil && !t.gone[child.(string)] {
							t.report(id, f.in(p.name))
						}
						return f != nil
					})
					if len(value) > 0 && len(owner[p.name].([]any)) == 0 {
						return faultf(RuleReference, "none of its children is left")
					}
				}
				return nil
			})
			if open[id], done[id] = false, true; f != nil {
				t.drop(id, f)
			}
		}
		switch {
		case t.kept[id] != nil:
			return nil
		case t.gone[id]:
			return faultf(RuleReference, "%.64q was dropped", id)
		}
		return faultf(RuleReference, "no component has the id %.64q", id)
	}
	if reach(rootID) != nil {
		return
	}
	for _, id := range t.order {
		if t.kept[id] != nil && !done[id] {
			t.drop(id, faultf(RuleReference, "nothing below the root refers to it").in("id"))
		}
	}
}

// bind renders the tree in thought, and holds what each binding would show to the rules for a literal.
func (t *tree) bind() error {
	t.written, t.rendered = map[string]bool{}, 0
	for _, c := range t.kept {
		for _, p := range propsOf(c) {
			if bound, _ := c[p.name].(object); p.input && bound["path"] != nil {
				t.written[bound["path"].(string)] = true
			}
		}
	}
	return t.render(rootID, t.data, 1, false)
}

func (t *tree) resolve(path string, scope any) any {
	keys, _ := split(path)
	if strings.HasPrefix(path, "/") {
		scope = t.data
	}
	return get(scope, keys)
}

func (t *tree) render(id string, scope any, level int, inTemplate bool) (err error) {
	c := t.kept[id]
	switch t.rendered++; {
	case t.rendered > maxRendered:
		return fmt.Errorf("the surface would show more than %d components", maxRendered)
	case level > maxDepth:
		return fmt.Errorf("components nest more than %d deep", maxDepth)
	case c == nil:
		return nil
	}
	descend := func(id string, scope any, inTemplate bool) {
		if err == nil {
			err = t.render(id, scope, level+1, inTemplate)
		}
	}
	f := each(c, propsOf(c), func(owner object, p prop) *fault {
		fields, _ := owner[p.name].(object)
		path, bound := fields["path"].(string)
		if !bound {
			if p.kind == kindChild {
				descend(owner[p.name].(string), scope, inTemplate)
			} else if p.kind == kindChildren {
				for _, child := range owner[p.name].([]any) {
					descend(child.(string), scope, inTemplate)
				}
			} else if p.kind == kindMarkdown && fields != nil {
				return t.computed(fields, scope)
			}
			return nil
		}
		value := t.resolve(path, scope)
		switch items, isList := value.([]any); {
		case value == nil && (p.input || t.written[path] || inTemplate && !strings.HasPrefix(path, "/")):
			return nil
		case value == nil:
			return faultf(RuleReference, "the data holds nothing at %.64q", path)
		case p.kind == kindChildren:
			for _, item := range items {
				descend(fields["componentId"].(string), item, true)
			}
			return expect(isList, "a list at "+path)
		case (p.kind == kindText || p.kind == kindMarkdown) && (is[float64](value) || is[bool](value)):
			return nil // renderers write these out
		}
		t.weigh(value)
		return literal(value, p)
	})
	if f != nil {
		t.drop(id, f)
	}
	return err
}

// weigh counts large values towards the limit, so that a template cannot repeat one without end.
func (t *tree) weigh(value any) {
	switch value := value.(type) {
	case string:
		t.rendered += len(value) / 200
	case []any:
		t.rendered += len(value) / 10
	}
}

// computed checks every string that a function could put into Markdown.
func (t *tree) computed(value any, scope any) *fault {
	switch value := value.(type) {
	case string:
		t.weigh(value)
		for _, after := range strings.Split(value, "${")[1:] {
			path, _, _ := strings.Cut(after, "}")
			if f := t.computed(object{"path": strings.TrimSpace(path)}, scope); f != nil {
				return f
			}
		}
		return inert(value)
	case object:
		if path, bound := value["path"].(string); bound {
			text, _ := t.resolve(path, scope).(string)
			if t.weigh(text); t.rendered > maxRendered {
				return nil
			}
			return inert(text)
		}
		args, _ := value["args"].(object)
		name, _ := value["call"].(string)
		for _, p := range functions[name].props {
			if f := t.computed(args[p.name], scope); f != nil {
				return f
			}
		}
	}
	return nil
}
