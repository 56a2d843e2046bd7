package document

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/base"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/commonmark"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/table"
	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// Markdown spells out every spanned cell, and marks each line once for every list or quote around it, so a few bytes of HTML could ask for any size.
const (
	maxCells   = 2_000_000
	maxNesting = 20
)

var (
	errTooManyCells = fmt.Errorf("its tables span more than %d cells", maxCells)
	errTooDeep      = fmt.Errorf("it nests lists, quotes or tables more than %d deep", maxNesting)
)

// fromHTML keeps a page's headings, lists, code and tables, and drops its scripts, styles and navigation.
func fromHTML(ctx context.Context, page string) (string, error) {
	c := converter.NewConverter(converter.WithEscapeMode(converter.EscapeModeSmart), converter.WithPlugins(base.NewBasePlugin(), commonmark.NewCommonmarkPlugin(),
		table.NewTablePlugin(table.WithHeaderPromotion(true), table.WithNewlineBehavior(table.NewlineBehaviorPreserve), table.WithCellPaddingBehavior(table.CellPaddingBehaviorMinimal))))
	for _, tag := range []string{"nav", "svg", "template", "img"} {
		c.Register.TagType(tag, converter.TagTypeRemove, converter.PriorityEarly)
	}
	c.Register.RendererFor("a", converter.TagTypeInline, base.RenderAsPlaintextWrapper, converter.PriorityEarly)
	root, err := html.Parse(strings.NewReader(page))
	if err == nil {
		err = checkShape(root, 0, new(0))
	}
	var text []byte
	if err == nil {
		text, err = c.ConvertNode(root, converter.WithContext(ctx))
	}
	if err != nil {
		return "", fmt.Errorf("it cannot be read as HTML: %w", err)
	} else if len(text) > MaxTextBytes {
		return "", errTooLong
	}
	return string(text), nil
}

func checkShape(node *html.Node, nesting int, cells *int) error {
	switch node.DataAtom {
	case atom.Table:
		*cells += cellsOf(node)
		fallthrough
	case atom.Blockquote, atom.Ul, atom.Ol:
		nesting++
	default:
	}
	if nesting > maxNesting {
		return errTooDeep
	} else if *cells > maxCells {
		return errTooManyCells
	}
	for child := range node.ChildNodes() {
		if err := checkShape(child, nesting, cells); err != nil {
			return err
		}
	}
	return nil
}

// cellsOf is about how many cells a table has once its spans are spelt out and its rows are equally long.
func cellsOf(table *html.Node) int {
	var rows, tallest, width, widest, spanned int
	for node := range table.Descendants() {
		switch node.DataAtom {
		case atom.Tr:
			rows, width = rows+1, 0
		case atom.Td, atom.Th:
			across, down := span(node, "colspan"), span(node, "rowspan")
			width, spanned, tallest = width+across, spanned+across*down, max(tallest, down)
			if widest = max(widest, width); spanned > maxCells {
				return spanned
			}
		default:
		}
	}
	return max(spanned, (rows+tallest-1)*widest)
}

func span(cell *html.Node, name string) int {
	most := 1
	for _, a := range cell.Attr {
		if n, _ := strconv.Atoi(strings.TrimSpace(a.Val)); a.Key == name {
			most = max(most, min(n, maxCells+1))
		}
	}
	return most
}
