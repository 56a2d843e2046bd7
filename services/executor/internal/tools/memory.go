package tools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
)

const scopeProperty = `"scope": {"enum": ["principal", "agent", "run"], "description": "Who can recall it. Default: principal"}`

var (
	recallArguments = Arguments(`"query": {"type": "string", "minLength": 1}, "limit": {"type": "integer", "minimum": 1, "maximum": 100},
		"kinds": {"type": "array", "items": {"enum": ["working", "episode", "fact", "playbook", "policy", "document"]}}`, "query")
	rememberArguments = Arguments(`"text": {"type": "string", "minLength": 1}, "kind": {"enum": ["fact", "episode", "playbook", "working"]},
		"source": {"type": "string", "description": "Where it is from, such as a URL"},
		"supersedes": {"type": "string", "description": "The id of the record that it replaces"}, `+scopeProperty, "text")
	indexArguments = Arguments(pathProperty + `, "text": {"type": "string", "description": "The document, in place of a path"},
		"uri": {"type": "string", "description": "Its name. Needed with text"}, ` + scopeProperty)
)

// UsesMemory reports whether a name is that of a memory tool.
func UsesMemory(name string) bool {
	return name == config.Recall || name == config.Remember || name == config.Index
}

// ForMemory returns a memory tool, whether or not it is on for models.
func (b *Box) ForMemory(cfg *config.Tools, name string) *Tool {
	terms := map[string]config.Terms{config.Recall: cfg.Builtin.Recall, config.Remember: cfg.Builtin.Remember, config.Index: cfg.Builtin.Index}[name]
	tool := builtin[name](b, cfg)
	tool.Name, tool.Terms = name, terms.Over(cfg.Defaults)
	tool.Lasts = tool.Timeout
	return tool
}

// scope is the run's principal, narrowed as far as a level. No argument can name another's.
func (c *Call) scope(level string) (*pb.MemoryScope, error) {
	scope := &pb.MemoryScope{Principal: c.Payer.GetPrincipal()}
	switch level {
	case "run":
		scope.Run = c.Payer.GetRun().GetId()
	case "agent":
		if scope.Agent = c.Agent; c.Agent == "" {
			return nil, errors.New("only a named agent has a scope of its own")
		}
	}
	return scope, nil
}

func memoryKind(name any) pb.MemoryKind {
	return pb.MemoryKind(pb.MemoryKind_value["MEMORY_KIND_"+strings.ToUpper(fmt.Sprint(name))])
}

// uncoded gives the memory service's error without its code.
func uncoded(err error) error {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return errors.New(coded.Message())
	}
	return err
}

func byWordsAlone(e *pb.Embedding) string {
	if e.GetMissing() == 0 {
		return ""
	}
	return "\n[Matched by words alone: " + e.GetReason() + "]"
}

func recall(b *Box, _ *config.Tools) *Tool {
	return &Tool{Description: "Search what was remembered or indexed earlier.", Arguments: recallArguments(), Do: func(ctx context.Context, call *Call) Result {
		number, _ := call.Arguments["limit"].(json.Number)
		limit, _ := number.Float64()
		search := &pb.SearchMemoryRequest{
			Scope: &pb.MemoryScope{Principal: call.Payer.GetPrincipal(), Agent: call.Agent, Run: call.Payer.GetRun().GetId()}, Query: call.text("query"), Limit: int32(limit),
		}
		kinds, _ := call.Arguments["kinds"].([]any)
		for _, name := range kinds {
			search.Kinds = append(search.Kinds, memoryKind(name))
		}
		recalled, err := b.Memory.Recall(ctx, &pb.RecallRequest{Payer: call.Payer, Search: search})
		if err != nil {
			return failed("%w", uncoded(err))
		}
		var parts []string
		for _, hit := range recalled.GetFound().GetHits() {
			r := hit.GetRecord()
			about := []string{fmt.Sprintf("%s %s of %s", enum.Word(r.GetKind()), r.GetId(), r.GetCreated().AsTime().Format("2006-01-02"))}
			for _, source := range r.GetSources() {
				about = append(about, "from "+source.GetUri())
			}
			parts = append(parts, fmt.Sprintf("[%s]\n%s", strings.TrimSuffix(strings.Join(append(about, r.GetHeading()), ", "), ", "), r.GetText()))
		}
		return Result{Output: cmp.Or(strings.Join(parts, "\n\n"), "Memory has nothing on this.") + byWordsAlone(recalled.GetFound().GetEmbedding()), Source: "memory"}
	}}
}

func remember(b *Box, _ *config.Tools) *Tool {
	return &Tool{Description: "Keep a fact or a lesson for later runs.", Arguments: rememberArguments(), Do: func(ctx context.Context, call *Call) Result {
		scope, err := call.scope(call.text("scope"))
		if err != nil {
			return failed("%w", err)
		}
		// The record's writer names the run. Left out of the source, it lets the same fact from two runs be one record.
		kept, err := b.Memory.Keep(ctx, &pb.KeepRequest{Payer: call.Payer, What: &pb.KeepRequest_Record{Record: &pb.RememberRequest{
			Scope: scope, Kind: memoryKind(call.text("kind")), Text: call.text("text"), Supersedes: call.text("supersedes"),
			Sources: []*pb.MemorySource{{Uri: cmp.Or(call.text("source"), "run")}},
		}}})
		if err != nil {
			return failed("%w", uncoded(err))
		}
		return Result{Output: "Remembered as " + kept.GetRecord().GetRecord().GetId() + "." + byWordsAlone(kept.GetRecord().GetEmbedding())}
	}}
}

func index(b *Box, cfg *config.Tools) *Tool {
	keep := func(ctx context.Context, call *Call, uri string, data []byte) (string, error) {
		scope, err := call.scope(call.text("scope"))
		if err != nil {
			return "", err
		}
		kept, err := b.Memory.Keep(ctx, &pb.KeepRequest{Payer: call.Payer, What: &pb.KeepRequest_Document{Document: &pb.IndexDocumentRequest{
			Scope: scope, Uri: cmp.Or(call.text("uri"), uri), Content: &pb.IndexDocumentRequest_Data{Data: data},
		}}})
		document := kept.GetDocument()
		return fmt.Sprintf("Indexed as %s: version %d, %d chunks.%s", document.GetId(), document.GetVersion(), document.GetChunks(), byWordsAlone(document.GetEmbedding())), uncoded(err)
	}
	tool := fileTool(cfg, &Tool{Description: "Index a text, Markdown, HTML or PDF document for recall.", Arguments: indexArguments()},
		func(ctx context.Context, call *Call, root *os.Root, name string) (string, error) {
			folder, _, _ := call.folder(cfg) // it has been opened
			data, err := load(root, name)
			if err != nil {
				return "", err
			}
			return keep(ctx, call, path.Join(folder, name), data)
		})
	fromFile := tool.Do
	tool.Do = func(ctx context.Context, call *Call) Result {
		switch hasPath := call.text("path") != ""; {
		case hasPath == (call.text("text") != ""):
			return failed("give a path or a text, and not both")
		case hasPath && cfg.Check(config.ReadFile, principal.Path(call.Payer.GetPrincipal())) != nil: // recall would show the file
			return failed("a file is indexed only for a principal that may use read_file")
		case hasPath:
			return fromFile(ctx, call)
		}
		output, err := keep(ctx, call, "", []byte(call.text("text")))
		if err != nil {
			return failed("%w", err)
		}
		return Result{Output: output}
	}
	return tool
}
