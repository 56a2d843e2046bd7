package a2ui

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// maxFalseStarts bounds the search for JSON in prose.
const maxFalseStarts = 100

// read gathers a surface from the JSON values in a reply, and ignores the prose around them.
func read(reply string) (*Surface, error) {
	s := &Surface{data: object{}}
	var broken error
	for falseStarts := 0; falseStarts < maxFalseStarts; {
		start := strings.IndexAny(reply, "{[")
		if start < 0 {
			break
		}
		reply = reply[start:]
		decoder := json.NewDecoder(strings.NewReader(reply))
		var value any
		if err := decoder.Decode(&value); err != nil {
			// Going on inside a broken surface would pass off a part of it as the whole.
			if opening := strings.TrimLeft(reply, "[ \t\r\n"); strings.HasPrefix(opening, "{") && strings.HasPrefix(strings.TrimSpace(opening[1:]), `"`) {
				broken = err
				break
			}
			falseStarts, reply = falseStarts+1, reply[1:]
			continue
		}
		reply = reply[decoder.InputOffset():]
		if depth(value) > maxDepth {
			return nil, fmt.Errorf("the JSON nests more than %d deep", maxDepth)
		}
		if err := s.take(value); err != nil {
			return nil, err
		}
	}
	switch {
	case errors.Is(broken, io.ErrUnexpectedEOF):
		return nil, errors.New("the surface's JSON stops before its end")
	case broken != nil:
		return nil, fmt.Errorf("the surface is not valid JSON: %w", broken)
	case len(s.components) == 0:
		return nil, errors.New(`no surface was found: expected {"components": [...], "data": {...}}, or A2UI messages`)
	case depth(s.data) > maxDepth-3: // it must fit in a list of messages
		return nil, fmt.Errorf("the data nests more than %d deep", maxDepth-3)
	}
	s.ID = cmp.Or(s.ID, "surface")
	return s, nil
}

func depth(value any) (deepest int) {
	switch value := value.(type) {
	case object:
		for _, v := range value {
			deepest = max(deepest, depth(v))
		}
	case []any:
		for _, v := range value {
			deepest = max(deepest, depth(v))
		}
	default:
		return 0
	}
	return deepest + 1
}

// take applies a message, a list of messages, a bare component or the short form.
func (s *Surface) take(value any) error {
	if list, ok := value.([]any); ok {
		for _, item := range list {
			if err := s.take(item); err != nil {
				return err
			}
		}
	}
	message, _ := value.(object)
	if version, stated := message["version"]; stated && version != Version && version != "v0.9.1" {
		return fmt.Errorf("only A2UI %s is read, not %.20q", Version, fmt.Sprint(version))
	}
	for _, kind := range []string{"createSurface", "updateComponents", "updateDataModel", "deleteSurface"} {
		if body, ok := message[kind].(object); ok {
			return s.apply(kind, body)
		}
	}
	switch {
	case message["component"] != nil:
		s.components = append(s.components, message)
	case message["components"] != nil:
		if err := s.apply("updateComponents", message); err != nil {
			return err
		}
		if data := message["data"]; data != nil {
			return s.apply("updateDataModel", object{"value": data})
		}
	case message["messages"] != nil:
		return s.take(message["messages"])
	}
	return nil
}

func (s *Surface) apply(kind string, body object) error {
	id, _ := body["surfaceId"].(string)
	if s.ID = cmp.Or(s.ID, id); id != "" && id != s.ID {
		return fmt.Errorf("the messages are for two surfaces, %.64q and %.64q: send one", s.ID, id)
	}
	switch kind {
	case "deleteSurface":
		*s = Surface{data: object{}}
	case "updateComponents":
		list, ok := body["components"].([]any)
		if !ok {
			return errors.New("components is not a list")
		}
		earlier, updated := s.components, map[string]bool{}
		s.components = nil
		for i, item := range list {
			c, ok := item.(object)
			if !ok {
				return fmt.Errorf("component %d is not an object", i)
			}
			id, _ := c["id"].(string)
			updated[id] = true
			s.components = append(s.components, c)
		}
		if len(earlier) <= maxComponents { // more are refused later, and need no tidying
			earlier = slices.DeleteFunc(earlier, func(c object) bool { id, _ := c["id"].(string); return updated[id] })
		}
		s.components = append(earlier, s.components...)
	case "updateDataModel":
		path, _ := body["path"].(string)
		keys, f := split(path)
		if f != nil {
			return errors.New(f.reason)
		}
		data, ok := put(s.data, keys, body["value"]).(object)
		if !ok {
			return errors.New("the data model is not an object")
		}
		s.data = data
	}
	return nil
}

var unescape = strings.NewReplacer("~1", "/", "~0", "~")

// split gives the keys of a JSON Pointer. In A2UI, "/" is the whole model, and a path without a leading "/" is relative.
func split(path string) ([]string, *fault) {
	if path = strings.TrimPrefix(path, "/"); path == "" {
		return nil, nil
	}
	keys := strings.Split(path, "/")
	if len(keys) > maxDepth || strings.Count(path, "~") != strings.Count(path, "~0")+strings.Count(path, "~1") {
		return nil, faultf(RuleData, "%.64q is not a JSON Pointer", path)
	}
	for i, key := range keys {
		// A renderer in JavaScript would write through these to its own objects.
		if keys[i] = unescape.Replace(key); key == "__proto__" || key == "constructor" || key == "prototype" {
			return nil, faultf(RuleData, "a path may not go through %s", key)
		}
	}
	return keys, nil
}

func put(into any, keys []string, value any) any {
	if len(keys) == 0 {
		return value
	}
	if list, ok := into.([]any); ok {
		if i, err := strconv.Atoi(keys[0]); err == nil && i >= 0 && i <= len(list) {
			if i == len(list) {
				list = append(list, nil)
			}
			list[i] = put(list[i], keys[1:], value)
			return list
		}
	}
	fields, ok := into.(object)
	if !ok {
		fields = object{}
	}
	if fields[keys[0]] = put(fields[keys[0]], keys[1:], value); fields[keys[0]] == nil {
		delete(fields, keys[0])
	}
	return fields
}

func get(from any, keys []string) any {
	for _, key := range keys {
		switch value := from.(type) {
		case object:
			from = value[key]
		case []any:
			i, err := strconv.Atoi(key)
			if err != nil || i < 0 || i >= len(value) {
				return nil
			}
			from = value[i]
		default:
			return nil
		}
	}
	return from
}
