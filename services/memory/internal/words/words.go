// Package words turns text into the terms that search matches.
package words

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kljensen/snowball/english"
	"golang.org/x/text/unicode/norm"
)

const (
	// maxTermBytes is above any word or hash. Longer ones match by their start.
	maxTermBytes = 128
	maxStems     = 1 << 18
)

// Unspaced reports whether a character is of a script that puts no spaces between words.
func Unspaced(r rune) bool {
	return r >= 0x0E00 && (r == 'ー' || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar))
}

// Splitter remembers the stems that it has found. It is not safe for concurrent use.
type Splitter struct{ stems map[string]string }

// Terms yields a text's words in lower case, without Latin accents, and stemmed as English.
// Unspaced scripts give each character and each pair.
func (s *Splitter) Terms(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		text := strings.ToLower(norm.NFKC.String(text))
		start, previous := -1, -1 // of the word so far, and of an unspaced character just before
		for i, r := range text + " " {
			unspaced := Unspaced(r)
			if !unspaced && (unicode.IsLetter(r) || unicode.IsDigit(r) || r >= utf8.RuneSelf && unicode.IsMark(r)) {
				if previous = -1; start < 0 {
					start = i
				}
				continue
			}
			if start >= 0 && !yield(s.stem(text[start:min(i, start+maxTermBytes)])) {
				return
			}
			if start = -1; !unspaced {
				previous = -1
				continue
			}
			end := i + utf8.RuneLen(r)
			if !yield(text[i:end]) || previous >= 0 && !yield(text[previous:end]) {
				return
			}
			previous = i
		}
	}
}

func (s *Splitter) stem(word string) string {
	if stem, ok := s.stems[word]; ok {
		return stem
	}
	if s.stems == nil || len(s.stems) >= maxStems {
		s.stems = map[string]string{}
	}
	word = strings.Clone(word) // so that the text can be freed
	stem := english.Stem(strings.Map(func(r rune) rune {
		if r >= 0x300 && r <= 0x36F { // the combining accents
			return -1
		}
		return r
	}, norm.NFD.String(word)), true)
	s.stems[word] = stem
	return stem
}

// Count is a text's length in words. A long run without a space counts for several, since a model reads it as many tokens.
func Count(text string) (n int) {
	const bytesPerWord = 16
	for field := range strings.FieldsSeq(text) {
		n += 1 + len(field)/bytesPerWord
		if first, _ := utf8.DecodeRuneInString(field); Unspaced(first) {
			n += utf8.RuneCountInString(field) / 3
		}
	}
	return n
}
