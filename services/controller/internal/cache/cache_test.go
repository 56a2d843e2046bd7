package cache_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stipend-run/stipend/pkg/vector"
	"github.com/stipend-run/stipend/services/controller/internal/cache"
)

func TestGuard(t *testing.T) {
	const script = `What is the fee for 1,000 euros? | what's the fee for 1000 euros |
		Name three rivers of Spain. | List 3 rivers of Spain, please. |
		In winter, how do bees keep warm? | How do bees keep warm in winter? |
		Why can't I log in? | Why can I not log in? |
		What is 2 + 3? | What is 2 * 3? | numbers
		What is 8 - 3? | What is 8 3? | numbers
		What is (2 + 3) * 4? | What is 2 + (3 * 4)? | numbers
		Is the fee 1.5? | Is the fee 15? | numbers
		Is the fee .5? | Is the fee 5? | numbers
		Is the fee $5? | Is the fee €5? | numbers
		Is the root -4? | Is the root 4? | numbers
		Trains from Bern to Lyon | Trains from Lyon to Bern | entities
		Alice owes what? | Carol owes what? | entities
		What is plan A for? | What is plan B for? | entities
		How long is "Hello"? | How long is "hello"? | entities
		What is in a.txt? | What is in b.txt? | entities
		Is this nut safe? | Isn't this nut safe? | negation
		Is the door locked and not open? | Is the door not locked and open? | negation
		How do I lock the door? | How do I unlock the door? | contrast
		Is the bet legal? | Is the bet illegal? | contrast
		Who is the mayor? | Who was the mayor? | contrast
		When did the war start? | When did the war end? | contrast
		what are the trains to bern | what are the trains from bern | contrast
		why did the dog bite the man | why did the man bite the dog | order
		what is a house boat | what is a boat house | order
		ist das sicher | ist das nicht sicher | language
		这个安全吗 | 这个不安全吗 | language`
	for line := range strings.Lines(script) {
		parts := strings.Split(line, "|")
		a, b, want := strings.TrimSpace(parts[0]), strings.TrimSpace(parts[1]), cache.Objection(strings.TrimSpace(parts[2]))
		if there, back := cache.Guard(a, b), cache.Guard(b, a); there != want || back != want {
			t.Errorf("%s / %s: got %q, and the other way %q; want %q", a, b, there, back, want)
		}
	}
}

func TestGuardCatchesEveryExchangeOfTwoWords(t *testing.T) {
	words := strings.Fields("how red fox saw grey owl near tall oak")
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		rng.Shuffle(len(words), func(i, j int) { words[i], words[j] = words[j], words[i] })
		before, at := strings.Join(words, " "), rng.Perm(len(words))
		words[at[0]], words[at[1]] = words[at[1]], words[at[0]]
		if after := strings.Join(words, " "); cache.Guard(before, after) != cache.Order || cache.Guard(before, before) != "" {
			t.Fatalf("seed %d: %q passes for %q, or not for itself", seed, after, before)
		}
	}
}

func FuzzGuard(f *testing.F) {
	f.Add(`'a' "" -1 n't`, "\xff ``x'' (")
	f.Fuzz(func(t *testing.T, a, b string) {
		if cache.Guard(a, b); cache.Guard(a, a) != "" && cache.Guard(a, a) != cache.Language {
			t.Errorf("%q differs from itself", a)
		}
	})
}

func TestTheOldestAnswersGo(t *testing.T) {
	var store cache.Store
	at := func(n int) time.Time { return time.Unix(int64(n), 0) }
	key := func(n int) cache.Key { return cache.Key{Question: fmt.Sprint("what is ", n)} }
	for n := range 100 {
		store.Put(&cache.Entry{Key: key(n), Vector: vector.Vector{1}, Body: make([]byte, 10_000), Stored: at(n)}, at(0), 110_000)
	}
	for n := range 100 {
		near := store.Near(key(n), vector.Vector{1}, 0.9, at(95), "")
		if exact := store.Exact(key(n), at(0)) != nil; exact != (n >= 90) || (near.Objection == "") != (n >= 95) {
			t.Errorf("answer %d: kept %t, objection %q", n, exact, near.Objection)
		}
	}
	if store.Exact(key(99), at(100)) != nil {
		t.Error("an answer outlasts its time")
	}
}
