package provider

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
)

func FuzzMembers(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` [ ] `, `{"a\"" : "\\" ,"b":[1,{"c":"]}\\\""}],"":null}`, "[-1.5e3\t,true\r\n,\"\",[[]],0]", `{"a":`, `["\`, `[}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed := gjson.Parse(text)
		if !parsed.IsObject() && !parsed.IsArray() {
			return
		}
		got := slices.Collect(members(parsed.Raw))
		if !json.Valid([]byte(text)) {
			return
		}
		var want []string
		parsed.ForEach(func(key, value gjson.Result) bool {
			if parsed.IsObject() {
				want = append(want, key.Raw)
			}
			want = append(want, value.Raw)
			return true
		})
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

// BenchmarkParse reads a coding agent's conversation of 200 KB, as clients in different languages write it.
func BenchmarkParse(b *testing.B) {
	for name, sign := range map[string]string{"ascii": "->", "utf8": "→", "escaped": `\u2192`} {
		code := strings.Repeat(`\tif err := read(\"settings\"); err != nil {\n\t\treturn fmt.Errorf(\"no settings: %w\", err)\n\t}\n`, 20)
		turn := fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","tool_use_id":"t","content":[{"type":"text","text":"1%s%s"}]}]}`, sign, code)
		body := `{"model":"m","max_tokens":9,"messages":` + list(slices.Repeat([]string{turn}, 200<<10/len(turn))) + `}`
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Parse(config.Anthropic, body); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
