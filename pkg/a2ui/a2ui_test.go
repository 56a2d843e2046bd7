package a2ui_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/stipend-run/stipend/pkg/a2ui"
)

// around puts components under a root, beside one that is always kept.
func around(components string) string {
	return `{"components":[{"id":"root","component":"Column","children":["ok","x"]},{"id":"ok","component":"Text","text":"fine"},` + components + `],
		"data":{"bad":"javascript:alert(1)","tag":"<script>alert(1)</script>","n":3,"rows":[{"u":"https://example.com/a.png"},{"u":"data:text/html,x"}]}}`
}

func report(s *a2ui.Surface) string {
	var lines []string
	for _, d := range s.Dropped {
		lines = append(lines, d.GetComponentId()+" "+d.GetField()+" "+d.GetRule())
	}
	return strings.Join(lines, "; ")
}

func TestDropsOnlyWhatBreaksARule(t *testing.T) {
	for _, c := range [][2]string{
		{`"component":"Text","text":{"path":"/n"},"variant":null}`, ""},
		{`"component":"Notice","text":"<script>shown as text</script>"}`, ""},
		{`"component":"Text","text":"a < b, and data: none"}`, ""},
		{`"component":"TextField","label":"Name","value":{"path":"/new"}}`, ""},
		{`"component":"Table","columns":[{"key":"u","label":"U"}],"rows":{"path":"/rows"}}`, ""},
		{`"component":"Iframe"}`, "x component catalog"},
		{`"component":"Text"}`, "x text catalog"},
		{`"component":"Text","text":"a","variant":"h9"}`, "x variant catalog"},
		{`"component":"Table","columns":[{"key":"u","label":"U"}],"rows":{"path":"/n"}}`, "x rows catalog"},
		{`"component":"Text","text":"a","onClick":"go()"}`, "x onClick data-not-code"},
		{`"component":"Text","text":"<b onmouseover=go()>a</b>"}`, "x text data-not-code"},
		{`"component":"Text","text":"[a]( Java&#83;cript:go())"}`, "x text data-not-code"},
		{`"component":"Text","text":{"path":"/tag"}}`, "x text data-not-code"},
		{`"component":"Text","text":{"call":"formatString","args":{"value":"a ${/tag}"}}}`, "x text data-not-code"},
		{`"component":"Text","text":{"call":"eval","args":{}}}`, "x text.call data-not-code"},
		{`"component":"Text","text":{"path":"/a~2"}}`, "x text.path data-not-code"},
		{`"component":"CheckBox","label":"a","value":{"path":"/__proto__/a"}}`, "x value.path data-not-code"},
		{`"component":"Image","url":"JavaScript:go()"}`, "x url data-not-code"},
		{`"component":"Image","url":{"path":"/bad"}}`, "x url data-not-code"},
		{`"component":"List","children":{"componentId":"i","path":"/rows"}},{"id":"i","component":"Image","url":{"path":"u"}}`, "i url data-not-code; x children reference"},
		{`"component":"Button","child":"ok","action":{"functionCall":{"call":"openUrl","args":{"url":"vbscript:x"}}}}`, "x action.functionCall.args.url data-not-code"},
		{`"component":"Button","child":"ok","action":{"event":{"name":"wire_money"}}}`, "x action.event.name action"},
		{`"component":"Text","text":{"path":"/missing"}}`, "x text reference"},
		{`"component":"Card","child":"nobody"}`, "x child reference"},
		{`"component":"Row","children":["ok","nobody"]}`, "x children reference"},
		{`"component":"Divider"},{"id":"x","component":"Divider"},{"id":"y","component":"Divider"}`, "x id reference; y id reference"},
		{`"component":"Card","child":"y"},{"id":"y","component":"Card","child":"x"}`, "y child cycle; x child reference"},
	} {
		s, err := a2ui.Parse("s", around(`{"id":"x",`+c[0]))
		if err != nil {
			t.Fatalf("%s: %v", c[0], err)
		}
		if got := report(s); got != c[1] || !strings.Contains(s.JSON(), "fine") {
			t.Errorf("%s: dropped %q, want %q, leaving %s", c[0], got, c[1], s.JSON())
		}
	}
}

func TestReadsRepliesAsModelsWriteThem(t *testing.T) {
	const root = `{"id":"root","component":"Text","text":{"path":"/a/b"}}`
	const short = `{"components":[` + root + `],"data":{"a":{"b":"hi"}}}`
	want, err := a2ui.Parse("s", short)
	if err != nil {
		t.Fatal(err)
	}
	for _, reply := range []string{
		"\ufeffHere it is [1] {roughly}:\r\n```json\r\n" + short + "\r\n```\r\nAnything else?",
		want.JSON(),
		`{"version":"v0.9","updateComponents":{"surfaceId":"m","components":[{"id":"root","component":"Divider"}]}}

		{"version":"v0.9","updateComponents":{"surfaceId":"m","components":[` + root + `]}}
		{"version":"v0.9","updateDataModel":{"surfaceId":"m","path":"/a/b","value":"hi"}}`,
	} {
		if got, err := a2ui.Parse("s", reply); err != nil || got.JSON() != want.JSON() {
			t.Errorf("%s: got %v, %v", reply, got, err)
		}
	}
}

func TestSaysWhyNothingCanBeShown(t *testing.T) {
	bomb := `{"id":"root","component":"Row","children":["0"]}`
	for i := range 30 {
		bomb += fmt.Sprintf(`{"id":"%d","component":"Row","children":["%d","%[2]d"]}`, i, i+1)
	}
	for reply, want := range map[string]string{
		"Just prose.": "no surface was found",
		`{"components":[{"id":"root","component":"Divider"},{"id":`:   "stops before its end",
		`{"components":[{"id":"root","component":"Divider"},]}`:       "not valid JSON",
		`{"components":[{"id":"a","component":"Divider"}]}`:           `no component has the id "root"`,
		`{"components":[{"id":"root","component":"Marquee"}]}`:        `no component "Marquee"`,
		`{"version":"1.0","createSurface":{}}`:                        "only A2UI v0.9",
		strings.Repeat("[", 100) + strings.Repeat("]", 100):           "nests more than",
		strings.Repeat(" ", a2ui.MaxBytes+1):                          "at most",
		bomb + `{"id":"30","component":"Text","text":"a billion me"}`: "would show more than",
	} {
		if _, err := a2ui.Parse("s", reply); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %s", reply, err, want)
		}
	}
}

func TestValidatedSurfacesStayValid(t *testing.T) {
	for seed := range uint64(1000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		ids := []string{"root", "a", "b", "c", "d", "e", "f"}
		var list []string
		for _, id := range ids[:6] {
			shape := []string{
				`"Row","children":["A","B"]`, `"Column","children":["A","B","e"]`, `"Card","child":"A"`, `"Modal","trigger":"A","content":"B"`,
				`"List","children":{"componentId":"A","path":"/rows"}`, `"Text","text":{"path":"/A"}`, `"Divider"`, `"Nope"`,
				`"Tabs","tabs":[{"title":"t","child":"A"}]`, `"TextField","label":"l","value":{"path":"/A"}`,
			}[rng.IntN(10)]
			shape = strings.NewReplacer("A", ids[rng.IntN(7)], "B", ids[rng.IntN(7)]).Replace(shape)
			list = append(list, fmt.Sprintf(`{"id":%q,"component":%s}`, id, shape))
		}
		first, err := a2ui.Parse("s", `{"data":{"rows":[1,2],"a":"x"},"components":[`+strings.Join(list, ",")+`]}`)
		if err != nil {
			continue
		}
		if again, err := a2ui.Parse("", first.JSON()); err != nil || len(again.Dropped) > 0 || again.JSON() != first.JSON() {
			t.Fatalf("seed %d: %s became %v, %v", seed, first.JSON(), again, err)
		}
	}
}

func TestOwnSurfacesAreValid(t *testing.T) {
	example := strings.Split(a2ui.Instructions(), "\n")[1]
	for _, reply := range []string{example, a2ui.Plain("s", "<script>").JSON(), a2ui.Approval("s", "a1", "Send?", "{}").JSON()} {
		if s, err := a2ui.Parse("s", reply); err != nil || len(s.Dropped) > 0 || len(s.Proto().GetMessages()[1].GetFields()) != 2 {
			t.Errorf("%s: %v, %v", reply, s, err)
		}
	}
	if _, err := structpb.NewStruct(a2ui.Catalog()); err != nil {
		t.Error(err)
	}
}

func TestCheckAction(t *testing.T) {
	s := a2ui.Approval("s", "a1", "Send?", "")
	if err := errors.Join(s.CheckAction("root", "approve"), s.CheckAction("", "reject")); err != nil {
		t.Error(err)
	}
	if !errors.Is(s.CheckAction("root", "submit"), a2ui.ErrNotOffered) || !errors.Is(s.CheckAction("other", "approve"), a2ui.ErrNotOffered) {
		t.Error("an action that the surface does not offer passed")
	}
}
