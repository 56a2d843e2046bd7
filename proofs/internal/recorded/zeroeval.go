package recorded

import (
	"encoding/json"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// files are the recordings, by the name under which the shipped price table has their model.
var files = map[string]string{
	"anthropic/claude-3-5-sonnet-20241022": "claude-3-5-sonnet-20241022",
	"anthropic/claude-3-haiku-20240307":    "claude-3-haiku-20240307",
	"gemini/gemini-1.5-flash":              "gemini-1.5-flash",
	"groq/llama-3.1-8b-instant":            "Meta-Llama-3.1-8B-Instruct",
	"openai/gpt-3.5-turbo-0125":            "gpt-3.5-turbo-0125",
	"openai/gpt-4o-2024-08-06":             "gpt-4o-2024-08-06",
	"openai/gpt-4o-mini-2024-07-18":        "gpt-4o-mini-2024-07-18",
}

// recording is what a model once said. Correct is the data set's own marking, which the product never sees.
type recording struct {
	ID, Output string
	Correct    bool
}

// zeroEval is GSM8K (OpenAI) with seven models' answers, as the ZeroEval authors (WildEval) recorded them.
type zeroEval struct {
	// halves are the tasks with even and with odd ids.
	halves [2][]harness.Task
	// ids are by prompt, and said by a provider's name for the model and the id.
	ids  map[string]string
	said map[[2]string]recording
	// strays counts the requests that are not a recorded prompt and nothing else.
	strays atomic.Int64
}

func readLines[T any](file string) (rows []T, err error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(data)) {
		var row T
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func load(dir string) (*zeroEval, error) {
	z := &zeroEval{ids: map[string]string{}, said: map[[2]string]recording{}}
	questions, err := readLines[struct{ ID, Prompt, Gold string }](filepath.Join(dir, "gsm8k_questions.jsonl"))
	if err != nil {
		return nil, err
	}
	for _, q := range questions {
		number, err := strconv.Atoi(q.ID[strings.LastIndexByte(q.ID, '#')+1:])
		if err != nil {
			return nil, err
		}
		z.halves[number%2], z.ids[strings.TrimSpace(q.Prompt)] = append(z.halves[number%2], harness.Task{ID: q.ID, Prompt: q.Prompt, Expected: q.Gold}), q.ID
	}
	for model, file := range files {
		rows, err := readLines[recording](filepath.Join(dir, "gsm8k", file+".jsonl"))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			z.said[[2]string{path.Base(model), row.ID}] = row
		}
	}
	return z, nil
}

// replay answers a recorded prompt with its model's recorded text. The recordings have no usage, so the simulator bills a token for four bytes.
func (z *zeroEval) replay(r *simulator.Request) simulator.Reply {
	said, found := z.said[[2]string{r.Model, z.ids[r.Prompt]}]
	if !found || r.System != "" {
		z.strays.Add(1)
		return simulator.Reply{Status: http.StatusNotFound, Text: "there is no recording of this request"}
	}
	return simulator.Reply{Text: said.Output}
}
