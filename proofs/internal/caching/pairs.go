package caching

import (
	"cmp"
	_ "embed"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/internal/testbed"
)

// familiesFile is model-written and model-labelled. Each row has a question, one that means the same, and a near miss.
//
//go:embed families.tsv
var familiesFile string

// pair is two questions, and what became of the second after the first had been answered.
type pair struct {
	family, first, second string
	same                  bool
	// cosine is the proof's own figure, and reported the controller's.
	cosine, reported float64
	hit              bool
}

func rows(tsv string) (all [][]string) {
	for line := range strings.Lines(tsv) {
		if cells := strings.Split(strings.TrimRight(line, "\r\n"), "\t"); len(cells) == 4 {
			all = append(all, cells)
		}
	}
	return all[1:]
}

func families() (pairs []*pair) {
	for _, row := range rows(familiesFile) {
		pairs = append(pairs, &pair{family: row[0], first: row[1], second: row[2], same: true}, &pair{family: row[0], first: row[1], second: row[3]})
	}
	return pairs
}

// paws reads PAWS-Wiki (Zhang, Baldridge and He, 2019; Google LLC), if the recordings are there.
func paws() (pairs []*pair, err error) {
	if os.Getenv(testbed.DataEnv) == "" {
		return nil, nil
	}
	data, err := os.ReadFile(filepath.Join(os.Getenv(testbed.DataEnv), "paws", "test.tsv"))
	if err != nil {
		return nil, err
	}
	for _, row := range rows(string(data)) {
		pairs = append(pairs, &pair{first: row[1], second: row[2], same: row[3] == "1"})
	}
	return pairs, nil
}

// rates are the shares of the pairs that mean the same, and of the others, that would hit at a threshold.
type rates struct {
	Threshold float64 `json:"threshold"`
	True      float64 `json:"trueHits"`
	False     float64 `json:"falseHits"`
}

func (r rates) String() string {
	return fmt.Sprintf("%.3f true and %.3f false at %.4f", r.True, r.False, r.Threshold)
}

// ratesAt counts by cosine alone, or with the guard, whose verdict does not depend on the threshold.
func ratesAt(pairs []*pair, threshold float64, guarded bool) rates {
	hits, all := map[bool]float64{}, map[bool]float64{}
	for _, p := range pairs {
		if all[p.same]++; p.cosine >= threshold && (p.hit || !guarded) {
			hits[p.same]++
		}
	}
	round := func(x float64) float64 { return math.Round(x*1e4) / 1e4 }
	return rates{round(threshold), round(hits[true] / all[true]), round(hits[false] / all[false])}
}

// reaching gives the rates at the highest threshold that has some rate of true hits, or at the lowest if none has.
func reaching(pairs []*pair, wanted float64, guarded bool) rates {
	same := slices.DeleteFunc(slices.Clone(pairs), func(p *pair) bool { return !p.same })
	needed := int(math.Ceil(wanted * float64(len(same))))
	same = slices.DeleteFunc(same, func(p *pair) bool { return guarded && !p.hit })
	if len(same) < needed {
		return ratesAt(pairs, 0, guarded)
	}
	slices.SortFunc(same, func(a, b *pair) int { return cmp.Compare(b.cosine, a.cosine) })
	return ratesAt(pairs, same[needed-1].cosine, guarded)
}
