package document

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"

	"github.com/stipend-run/stipend/services/memory/internal/words"
)

const (
	// maxMarkers bounds how deep one line nests quotes and lists.
	maxMarkers      = 100
	maxHeadingRunes = 200
)

// section is what stands under one heading, in blocks that each fit a chunk.
type section struct {
	heading string
	blocks  []string
}

// markdown divides a text at its headings.
func markdown(source string, most int) ([]section, error) {
	if err := checkNesting(source); err != nil {
		return nil, err
	}
	source, front := frontMatter(source)
	data := []byte(source)
	root := parser.NewParser(parser.WithBlockParsers(parser.DefaultBlockParsers()...)).Parse(text.NewReader(data))

	headings := 0
	for node := root.FirstChild(); node != nil; node = node.NextSibling() {
		if node.Kind() == ast.KindHeading {
			headings++
		}
	}
	if headings > maxChunks {
		return nil, errTooManyChunks
	}
	sections := []section{{blocks: paragraphs(front, most)}}
	var above [6]string
	level := 0
	// A heading with nothing under it would be in no chunk, so it becomes its own text.
	keepBare := func() {
		if last := &sections[len(sections)-1]; level > 0 && len(last.blocks) == 0 {
			last.blocks = paragraphs(above[level-1], most)
		}
	}
	eachChild(root, source, 0, len(source), func(node ast.Node, from, to int) {
		heading, ok := node.(*ast.Heading)
		if !ok {
			last := &sections[len(sections)-1]
			last.blocks = append(last.blocks, blocks(node, source, from, to, most)...)
			return
		}
		if heading.Level <= level {
			keepBare()
		}
		title := strings.Join(strings.Fields(string(heading.Lines().Value(data))), " ")
		level = heading.Level
		clear(above[level:])
		above[level-1] = fmt.Sprintf("%.*s", maxHeadingRunes, title)
		s := section{heading: strings.Join(slices.DeleteFunc(slices.Clone(above[:]), func(h string) bool { return h == "" }), " > ")}
		if above[level-1] != title { // a paragraph above a line of dashes
			s.blocks = paragraphs(title, most)
		}
		sections = append(sections, s)
	})
	keepBare()
	return sections, nil
}

func checkNesting(source string) error {
	n := 0
	for line := range strings.Lines(source) {
		n++
		rest := strings.TrimLeft(line, " \t>-+*.)0123456789")
		lead := line[:len(line)-len(rest)]
		if strings.Count(lead, ">")+strings.Count(lead, "- ")+strings.Count(lead, "* ")+strings.Count(lead, "+ ")+strings.Count(lead, ". ")+strings.Count(lead, ") ") > maxMarkers {
			return fmt.Errorf("line %d nests quotes or lists more than %d deep: index it as text", n, maxMarkers)
		}
	}
	return nil
}

// frontMatter takes off a leading block between lines of dashes, which would otherwise read as a heading.
func frontMatter(source string) (rest, front string) {
	if inside, ok := strings.CutPrefix(source, "---\n"); ok && !strings.HasPrefix(inside, "\n") {
		if front, rest, ok := strings.Cut(inside, "\n---\n"); ok {
			return rest, front
		}
	}
	return source, ""
}

// eachChild divides a node's stretch of the source among its children, by whole lines, so that no text is lost.
func eachChild(parent ast.Node, source string, from, to int, visit func(node ast.Node, from, to int)) {
	for node := parent.FirstChild(); node != nil; node = node.NextSibling() {
		end := to
		if next := node.NextSibling(); next != nil {
			start := next.Pos()
			if next.Kind() == ast.KindHeading && next.Lines().Len() > 0 { // an underlined one is placed at its underline
				start = next.Lines().At(0).Start
			}
			end = from + strings.LastIndexByte(source[from:min(max(start, from), to)], '\n') + 1
		}
		visit(node, from, end)
		from = end
	}
}

// blocks gives a node whole if it fits, and else cuts it where its kind allows.
func blocks(node ast.Node, source string, from, to, most int) (parts []string) {
	whole := trim(source[from:to])
	switch lines := strings.SplitAfter(whole, "\n"); {
	case whole == "":
		return nil
	case words.Count(whole) <= most:
		return []string{whole}
	case node.Kind() == ast.KindFencedCodeBlock:
		opening := strings.TrimSpace(lines[0])
		fence := opening[:len(opening)-len(strings.TrimLeft(opening, "`~"))]
		body := lines[1:]
		if len(body) > 0 && strings.Trim(body[len(body)-1], " `~") == "" {
			body = body[:len(body)-1]
		}
		return framed(lines[0], body, "\n"+fence, most)
	case node.Kind() == ast.KindCodeBlock:
		return framed("", lines, "", most)
	case node.Kind() == ast.KindParagraph || node.Kind() == ast.KindTextBlock:
		// A table may follow a line of text at once.
		if rule := slices.IndexFunc(lines, isRule); rule > 0 {
			return append(paragraphs(strings.Join(lines[:rule-1], ""), most), framed(lines[rule-1]+lines[rule], lines[rule+1:], "", most)...)
		}
	case node.Kind() == ast.KindList || node.Kind() == ast.KindListItem:
		eachChild(node, source, from, to, func(child ast.Node, from, to int) { parts = append(parts, blocks(child, source, from, to, most)...) })
		return parts
	}
	return paragraphs(whole, most)
}

// isRule reports whether a line is the one under a table's header.
func isRule(line string) bool {
	return strings.Trim(line, " \t\n|:-") == "" && strings.Contains(line, "|") && strings.Contains(line, "-")
}

// framed cuts between lines, and puts each part between a head and a foot.
func framed(head string, lines []string, foot string, most int) []string {
	room := most - words.Count(head+foot)
	if room < most/4 || len(head) > 16*most || len(lines) == 0 { // the head alone nearly fills a chunk, so it stands once
		return fill(append([]string{head}, lines...), most)
	}
	parts := fill(lines, room)
	for i, part := range parts {
		parts[i] = head + part + foot
	}
	return parts
}
