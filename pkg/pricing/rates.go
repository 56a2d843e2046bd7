// Package pricing turns usage into cost, and a request's bounds into the most
// that it can cost. It reads no clock and does no I/O.
package pricing

import (
	"fmt"
	"slices"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// Class is a kind of token, priced per million, or a fee, priced per use.
type Class int

// A token class without a rate of its own is billed as the class that it is a part of.
const (
	Input Class = iota
	CacheRead
	CacheWrite
	LongCacheWrite
	InputAudio
	CacheAudio
	InputImage
	InputVideo
	Output
	Reasoning
	OutputAudio
	OutputImage
	OutputVideo
	WebSearch
	FileSearch
	Request
	classes
)

var classNames = [classes]string{
	"input", "cache_read", "cache_write", "cache_write_1h", "input_audio", "cache_audio_read", "input_image", "input_video",
	"output", "output_reasoning", "output_audio", "output_image", "output_video", "web_search", "file_search", "request",
}

// String gives the class's key in pricing.yaml.
func (c Class) String() string { return classNames[c] }

// ParseClass reads a key of pricing.yaml.
func ParseClass(name string) (Class, error) {
	if i := slices.Index(classNames[:], name); i >= 0 {
		return Class(i), nil
	}
	return 0, fmt.Errorf("unknown key; the rates are %v", classNames)
}

// Step reprices a whole request whose input is above a size.
type Step struct {
	Above int64
	Price money.Amount
}

// Rate is one class's price. Its steps ascend.
type Rate struct {
	Set   bool
	Base  money.Amount
	Steps []Step
}

func (r *Rate) at(inputTokens int64) money.Amount {
	price := r.Base
	for _, step := range r.Steps {
		if inputTokens > step.Above {
			price = step.Price
		}
	}
	return price
}

// upTo returns the dearest price that any input of at most that size can get.
func (r *Rate) upTo(inputTokens int64) money.Amount {
	price := r.Base
	for _, step := range r.Steps {
		if inputTokens > step.Above {
			price = max(price, step.Price)
		}
	}
	return price
}

// Rates are a model's prices at one time and service tier.
type Rates [classes]Rate

// Overlay replaces the classes that other sets.
func (r *Rates) Overlay(other *Rates) {
	for class, rate := range other {
		if rate.Set {
			r[class] = rate
		}
	}
}

// Scale multiplies every price, rounding up.
func (r *Rates) Scale(by money.Fraction) {
	if by == money.Whole {
		return
	}
	for class := range r {
		rate := &r[class]
		rate.Base, rate.Steps = by.OfUp(rate.Base), slices.Clone(rate.Steps)
		for i := range rate.Steps {
			rate.Steps[i].Price = by.OfUp(rate.Steps[i].Price)
		}
	}
}

// Cost prices usage. Fees are the part of the cost that is not for tokens.
func (r *Rates) Cost(u *pb.Usage) (cost, fees money.Amount, err error) {
	var counts [classes]int64
	counts[Input], counts[Output] = int64(u.GetInputTokens()), int64(u.GetOutputTokens())
	carve := func(whole, part Class, tokens int32) {
		if r[part].Set {
			n := min(int64(tokens), counts[whole])
			counts[whole] -= n
			counts[part] += n
		}
	}
	carve(Input, CacheRead, u.GetCacheReadTokens())
	carve(CacheRead, CacheAudio, u.GetCacheAudioTokens())
	carve(Input, CacheWrite, u.GetCacheWriteTokens())
	if r[CacheWrite].Set {
		carve(CacheWrite, LongCacheWrite, u.GetLongCacheWriteTokens())
	} else {
		carve(Input, LongCacheWrite, u.GetLongCacheWriteTokens())
	}
	carve(Input, InputAudio, max(0, u.GetInputAudioTokens()-u.GetCacheAudioTokens()))
	carve(Input, InputImage, u.GetInputImageTokens())
	carve(Input, InputVideo, u.GetInputVideoTokens())
	carve(Output, OutputAudio, u.GetOutputAudioTokens())
	carve(Output, OutputImage, u.GetOutputImageTokens())
	carve(Output, OutputVideo, u.GetOutputVideoTokens())
	carve(Output, Reasoning, u.GetReasoningTokens())
	counts[WebSearch], counts[FileSearch], counts[Request] = uses(int64(u.GetWebSearches())), uses(int64(u.GetFileSearches())), uses(1)

	var lines [classes]money.Line
	for class := range classes {
		lines[class] = money.Line{Tokens: counts[class], PerMillion: r[class].at(int64(u.GetInputTokens()))}
	}
	if cost, err = money.Cost(lines[:]...); err != nil {
		return 0, 0, err
	}
	fees, err = money.Cost(lines[WebSearch:]...)
	return cost, fees, err
}

// uses lets a price per use stand in a line, whose price is per million.
func uses(n int64) int64 { return n * 1e6 }

// Exposure says which prices a request can reach.
type Exposure struct {
	CacheWrite, LongCache     bool
	Media, Audio              bool // images or video in; audio in or out
	WebSearches, FileSearches int64
}

// Worst is the dearest that a request's tokens and fees can be.
type Worst struct {
	InputRate, OutputRate, Fees money.Amount
}

// Max takes the dearer of each part.
func (w Worst) Max(other Worst) Worst {
	return Worst{max(w.InputRate, other.InputRate), max(w.OutputRate, other.OutputRate), max(w.Fees, other.Fees)}
}

// Cost is the most that so many tokens can cost, or [money.Unlimited] if that is out of range.
func (w Worst) Cost(inputTokens, outputTokens int64) money.Amount {
	cost, err := money.Cost(
		money.Line{Tokens: inputTokens, PerMillion: w.InputRate},
		money.Line{Tokens: outputTokens, PerMillion: w.OutputRate},
		money.Line{Tokens: uses(1), PerMillion: w.Fees})
	if err != nil {
		return money.Unlimited
	}
	return cost
}

// Worst bounds the prices of a request with at most inputTokens. It fails if the request can reach a fee that has no price.
func (r *Rates) Worst(inputTokens int64, e Exposure) (Worst, error) {
	reach := [classes]bool{
		Input: true, CacheRead: true, CacheWrite: e.CacheWrite, LongCacheWrite: e.LongCache,
		InputAudio: e.Audio, CacheAudio: e.Audio, InputImage: e.Media, InputVideo: e.Media,
		Output: true, Reasoning: true, OutputAudio: e.Audio, OutputImage: true, OutputVideo: true,
	}
	var worst Worst
	for class := range WebSearch {
		switch price := r[class].upTo(inputTokens); {
		case reach[class] && class < Output:
			worst.InputRate = max(worst.InputRate, price)
		case reach[class]:
			worst.OutputRate = max(worst.OutputRate, price)
		}
	}
	var fees [3]money.Line
	for i, n := range [...]int64{e.WebSearches, e.FileSearches, 1} {
		class := WebSearch + Class(i)
		if n > 0 && class != Request && !r[class].Set {
			return Worst{}, &UnpricedError{Key: class.String()}
		}
		fees[i] = money.Line{Tokens: uses(n), PerMillion: r[class].upTo(inputTokens)}
	}
	var err error
	worst.Fees, err = money.Cost(fees[:]...)
	return worst, err
}

// UnpricedError names a key that a model's entry in pricing.yaml would need.
type UnpricedError struct{ Key string }

func (e *UnpricedError) Error() string { return "no price for " + e.Key }
