package cache

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/kljensen/snowball/english"
	"golang.org/x/text/unicode/norm"
)

// Objection is a way in which two questions differ that their cosine hardly shows.
type Objection string

// The guard's objections.
const (
	Numbers  Objection = "numbers"
	Entities Objection = "entities"
	Negation Objection = "negation"
	Contrast Objection = "contrast"
	Order    Objection = "order"
	// Language says that nothing was found, and that the text does not look like English, whose negations and opposites alone are known.
	Language Objection = "language"
)

// Guard says why one question's answer must not be given for another, or "". Where it is in doubt, it objects.
func Guard(a, b string) Objection {
	x, y := read(a), read(b)
	switch {
	case !slices.Equal(x.figures, y.figures):
		return Numbers
	case !slices.Equal(x.quoted, y.quoted) || !slices.Equal(x.named(y), y.named(x)):
		return Entities
	case !slices.Equal(x.negated, y.negated):
		return Negation
	case contrasts(x, y) || contrasts(y, x):
		return Contrast
	case exchanged(x.words, y.words):
		return Order
	case !x.english || !y.english:
		return Language
	}
	return ""
}

// reading is what the guard compares of a text.
type reading struct {
	// words are stems in their order, without articles.
	words []string
	// has gives each stem's word.
	has map[string]string
	// figures are numbers and symbols, quoted what stands in quotes, and negated the word that each negation bears on.
	figures, quoted, negated []string
	names                    map[string]bool
	english                  bool
}

var (
	token       = regexp.MustCompile(`\.?\pN+(?:[.,:]\pN+)*|[\pL_][\pL\pM\pN_]*(?:['.@/][\pL\pN_]+)*|[\pS%*/#&\\()\[\]{}]|!=| - |[.?!\n]`)
	quotation   = regexp.MustCompile("\"[^\"]+\"|`[^`]+`|\\B'[^']+'\\B")
	thousands   = regexp.MustCompile(`^\d{1,3}(,\d{3})+(\.\d+)?$`)
	minus       = regexp.MustCompile(`-(\pN)`)
	punctuation = strings.NewReplacer("’", "'", "‘", "'", "“", `"`, "”", `"`, "``", `"`, "''", `"`)
	contraction = strings.NewReplacer("can't", "can not", "Can't", "Can not", "cannot", "can not", "won't", "will not", "Won't", "Will not", "n't", " not",
		"'s ", " ", "'re ", " are ", "'m ", " am ", "'ve ", " have ", "'ll ", " will ", "'d ", " would ")
)

func read(text string) *reading {
	text = punctuation.Replace(norm.NFC.String(text))
	r := &reading{has: map[string]string{}, names: map[string]bool{}}
	for _, q := range quotation.FindAllString(text, -1) {
		r.quoted = append(r.quoted, strings.TrimSpace(q[1:len(q)-1]))
	}
	tokens := token.FindAllString(minus.ReplaceAllString(contraction.Replace(text), "−$1"), -1)
	arithmetic := slices.ContainsFunc(tokens, func(t string) bool { return strings.ContainsAny(t, "+*^=<>|×÷") })
	opening, negating := true, false
	for i, t := range tokens {
		lower, first := strings.ToLower(t), []rune(t)[0]
		switch {
		case t == "." || t == "?" || t == "!" || t == "\n":
			opening = true
			continue
		case strings.ContainsAny(t, "()[]{}") && !arithmetic, t == " - " && !arithmetic && !betweenNumbers(tokens, i):
			continue // in prose, these only set words apart
		case thousands.MatchString(t):
			lower = strings.ReplaceAll(t, ",", "")
			r.figures = append(r.figures, lower)
		case numerals[lower] != "":
			lower = numerals[lower]
			r.figures = append(r.figures, lower)
		case !unicode.IsLetter(first) && first != '_':
			r.figures = append(r.figures, t)
		case isName(t, opening):
			r.names[stem(lower)] = true
		}
		opening, r.english = false, r.english || onlyEnglish[lower]
		if negations[lower] {
			r.negated, negating = append(r.negated, ""), true
		} else if negating && !grammar[lower] {
			r.negated[len(r.negated)-1], negating = stem(lower), false
		}
		if !articles[lower] || t == "A" && r.names["a"] {
			r.words, r.has[stem(lower)] = append(r.words, stem(lower)), lower
		}
	}
	return r
}

func stem(word string) string { return english.Stem(word, false) }

func betweenNumbers(tokens []string, i int) bool {
	isNumber := func(at int) bool {
		return at >= 0 && at < len(tokens) && strings.ContainsFunc(tokens[at], unicode.IsDigit)
	}
	return isNumber(i-1) || isNumber(i+1)
}

// isName reports whether a word is a name or an identifier. One that opens a sentence has its capital either way, so it is a name unless it is a common opening.
func isName(word string, opening bool) bool {
	runes := []rune(word)
	switch lower := strings.ToLower(word); {
	case strings.ContainsAny(word, "_.@/0123456789") || slices.ContainsFunc(runes[1:], unicode.IsUpper):
		return true
	case !unicode.IsUpper(runes[0]) || word == "I":
		return false
	default:
		return !opening || !grammar[lower] && !openings[lower] && !negations[lower]
	}
}

// named lists, in their order, the words that are a name in either text.
func (r *reading) named(other *reading) []string {
	return slices.DeleteFunc(slices.Clone(r.words), func(word string) bool { return !r.names[word] && !other.names[word] })
}

// contrasts reports whether x has a word of its own, in whose place y has its opposite or another of its kind.
func contrasts(x, y *reading) bool {
	for own, word := range x.has {
		if y.has[own] != "" {
			continue
		}
		for other, otherWord := range y.has {
			if x.has[other] == "" && (reverses(other, own) || reverses(otherWord, word) || opposed(own, other)) {
				return true
			}
		}
	}
	return false
}

// exchanged reports whether two words that both texts have changed places: as neighbours, or around a third, as in "A to B" and "B to A".
// A phrase that has only moved, such as "in March" from the end to the start, does neither.
func exchanged(x, y []string) bool {
	places := map[string][]int{}
	for i, word := range y {
		places[word] = append(places[word], i)
	}
	// Each of x's words is paired with its next unpaired occurrence in y. A fall of three in a row, not necessarily adjacent, is an exchange around a third.
	highest, highestFallen, previous := -1, -1, -1
	for _, word := range x {
		if len(places[word]) == 0 || fillers[word] {
			previous = -1
			continue
		}
		at := places[word][0]
		switch places[word] = places[word][1:]; {
		case at < highestFallen || at == previous-1:
			return true
		case at < highest:
			highestFallen = at
		default:
			highest = at
		}
		previous = at
	}
	return false
}
