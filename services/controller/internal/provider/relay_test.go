package provider

import (
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/config"
)

func TestOnlyTheUsageWaitsWhenAStreamArrivesAtOnce(t *testing.T) {
	const (
		tokens = `data: {"choices":[{"delta":{"content":"one"}}]}` + "\n\n" + `data: {"choices":[{"delta":{},"finish_reason":"stop"}]}` + "\n\n"
		usage  = `data: {"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":1}}` + "\n\n"
		done   = "data: [DONE]\n\n"
	)
	for wantsUsage, kept := range map[bool]string{true: usage + done, false: done} {
		var x Exchange
		var relayed strings.Builder
		err := x.readStream(&Request{API: config.Chat, wantsUsage: wantsUsage}, strings.NewReader(tokens+usage+done), func(_ *Exchange, data []byte) { relayed.Write(data) })
		if err != nil || relayed.String() != tokens || string(x.Body) != kept {
			t.Errorf("relayed %q and kept %q (%v)", relayed.String(), x.Body, err)
		}
	}
}
