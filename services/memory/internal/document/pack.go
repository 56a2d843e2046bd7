package document

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/services/memory/internal/words"
)

var (
	blankLine   = regexp.MustCompile(`\n[ \t]*\n`)
	sentenceEnd = regexp.MustCompile(`[.!?]["')\]”’]*\s+|[。！？]`)
	lineEnd     = regexp.MustCompile(`\n`)
	space       = regexp.MustCompile(`\s+`)
)

// trim keeps the first line's indentation.
func trim(text string) string {
	text = strings.TrimRight(text, " \t\n")
	indent := len(text) - len(strings.TrimLeft(text, " \t\n"))
	return text[strings.LastIndexByte(text[:indent], '\n')+1:]
}

// paragraphs divides plain text at blank lines, and what is still too long between sentences.
func paragraphs(text string, most int) (parts []string) {
	for _, paragraph := range cutAfter(text, blankLine) {
		if words.Count(paragraph) > most {
			// Quarters, so that pack has a choice of where to end a chunk.
			for _, part := range fillTo(cutAfter(paragraph, sentenceEnd), most/4, most) {
				parts = append(parts, strings.TrimSpace(part))
			}
		} else if strings.TrimSpace(paragraph) != "" {
			parts = append(parts, trim(paragraph))
		}
	}
	return parts
}

func cutAfter(text string, separator *regexp.Regexp) (pieces []string) {
	from := 0
	for _, match := range separator.FindAllStringIndex(text, -1) {
		pieces, from = append(pieces, text[from:match[1]]), match[1]
	}
	if from < len(text) {
		pieces = append(pieces, text[from:])
	}
	return pieces
}

// fill joins pieces into parts of at most so many words.
func fill(pieces []string, most int) []string { return fillTo(pieces, most, most) }

// fillTo joins pieces into parts of up to some words, and cuts only a piece that has more than most.
func fillTo(pieces []string, wanted, most int) (parts []string) {
	var part strings.Builder
	size := 0
	end := func() {
		if size > 0 {
			parts = append(parts, trim(part.String()))
		}
		part, size = strings.Builder{}, 0
	}
	for _, piece := range pieces {
		n := words.Count(piece)
		if size+n > wanted {
			end()
		}
		if n > most {
			if finer := smaller(piece); len(finer) > 1 { // or else it stays whole, however small the limit
				parts = append(parts, fill(finer, most)...)
				continue
			}
		}
		part.WriteString(piece)
		size += n
	}
	end()
	return parts
}

// smaller cuts a text between lines, or else words, or else characters.
func smaller(text string) (pieces []string) {
	for _, separator := range []*regexp.Regexp{lineEnd, space} {
		if pieces = cutAfter(text, separator); len(pieces) > 1 {
			return pieces
		}
	}
	pieces = nil
	for runes := range slices.Chunk([]rune(text), 6) {
		pieces = append(pieces, string(runes))
	}
	return pieces
}

// pack joins a section's blocks into chunks. Where they do not all fit, it ends a chunk
// between the two blocks that share the least vocabulary, which is where a topic changes.
func pack(blocks []string, most int) (chunks []string) {
	sizes := make([]int, len(blocks))
	for i, block := range blocks {
		sizes[i] = words.Count(block)
	}
	for len(blocks) > 0 {
		fit, size, half := 1, sizes[0], 0
		for ; fit < len(blocks) && size+sizes[fit] <= most; fit++ {
			if size < most/2 {
				half = fit
			}
			size += sizes[fit]
		}
		end, least := fit, math.Inf(1)
		for i := fit; fit < len(blocks) && i > half && half+1 < fit; i-- {
			if shared := cohesion(blocks[i-1], blocks[i]); shared < least {
				end, least = i, shared
			}
		}
		chunks = append(chunks, strings.Join(blocks[:end], "\n\n"))
		blocks, sizes = blocks[end:], sizes[end:]
	}
	return chunks
}

// cohesion is the cosine of two blocks' sets of longer words. A block that ends in a colon belongs with the next.
func cohesion(before, after string) float64 {
	if strings.HasSuffix(before, ":") {
		return 2
	}
	a, b, shared := vocabulary(before), vocabulary(after), 0
	for word := range a {
		if b[word] {
			shared++
		}
	}
	return float64(shared) / math.Sqrt(float64(max(1, len(a)*len(b))))
}

func vocabulary(text string) map[string]bool {
	const prefix = 5 // stands in for a stem, and leaves out most words of grammar
	set := map[string]bool{}
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		if word = strings.Trim(word, `.,;:!?"'()*_`); len(word) >= prefix {
			set[word[:prefix]] = true
		}
	}
	return set
}
