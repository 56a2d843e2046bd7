package provider

// gjson decodes each string that it passes, and most of a request is strings that metering never reads.
// These find where values end, and leave the rest to gjson. Text that is not JSON gives nonsense, and no panic.

import (
	"iter"
	"strings"
)

// members yields the values of a list, or the keys and values of an object in turn, as they are written.
func members(container string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := container[1:]; ; {
			rest = strings.TrimLeft(rest, " \t\r\n,:")
			size := valueSize(rest)
			if size == 0 || !yield(rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// valueSize measures the value that text starts with. It is zero at the end of a list or an object.
func valueSize(text string) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			if i += stringSize(text[i:]) - 1; depth == 0 {
				return i + 1
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth == 0 {
				return i
			} else if depth--; depth == 0 {
				return i + 1
			}
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return i
			}
		}
	}
	return len(text)
}

// stringSize measures the string that text starts with, quotes included.
func stringSize(text string) int {
	for end := 1; ; {
		next := strings.IndexByte(text[end:], '"')
		if next < 0 {
			return len(text)
		}
		end += next + 1
		if before := text[:end-1]; (len(before)-len(strings.TrimRight(before, `\`)))%2 == 0 {
			return end
		}
	}
}

// eachString visits every string of valid JSON, quotes included, in one pass at any depth.
func eachString(text string, visit func(raw string)) {
	for {
		start := strings.IndexByte(text, '"')
		if start < 0 {
			return
		}
		end := start + stringSize(text[start:])
		visit(text[start:end])
		text = text[end:]
	}
}
