package memory

import (
	"strings"
	"unicode"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	maxRecordBytes = 64 << 10
	maxQueryBytes  = 32 << 10
	maxSources     = 32
	maxSourceBytes = 4 << 10
	maxNameBytes   = 256
)

func checkScope(scope *pb.MemoryScope) error {
	for _, name := range []string{scope.GetAgent(), scope.GetRun()} {
		if len(name) > maxNameBytes || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			return rpc.Invalid("a scope's agent or run is printable text of at most %d bytes", maxNameBytes)
		}
	}
	return nil
}

func checkKinds(kinds ...pb.MemoryKind) error {
	for _, kind := range kinds {
		if kind == 0 || pb.MemoryKind_name[int32(kind)] == "" {
			return rpc.Invalid("a kind is working, episode, fact, playbook, policy, audit or document")
		}
	}
	return nil
}

func checkBudget(budget string) error {
	if _, err := money.Parse(budget); budget != "" && err != nil {
		return rpc.Invalid("budget: %v", err)
	}
	return nil
}

func checkSource(source *pb.MemorySource) error {
	switch {
	case strings.TrimSpace(source.GetUri()) == "":
		return rpc.Invalid("give a uri that says where the text is from, such as a URL, a path or ticket:1234")
	case max(len(source.GetUri()), len(source.GetAuthor()), len(source.GetExcerpt())) > maxSourceBytes:
		return rpc.Invalid("a source's uri, author and excerpt have at most %d bytes each", maxSourceBytes)
	case source.GetCaptured() != nil && !source.GetCaptured().IsValid():
		return rpc.Invalid("a source's captured is not a time")
	}
	return nil
}

func checkRecord(req *pb.RememberRequest, kind pb.MemoryKind, admin bool) error {
	switch from, until := req.GetValidFrom(), req.GetValidUntil(); {
	case kind == pb.MemoryKind_MEMORY_KIND_AUDIT:
		return connect.NewError(connect.CodePermissionDenied, "only the server writes audit records")
	case kind == pb.MemoryKind_MEMORY_KIND_POLICY && !admin:
		return connect.NewError(connect.CodePermissionDenied, "only a key with the admin right writes a policy")
	case kind == pb.MemoryKind_MEMORY_KIND_DOCUMENT:
		return rpc.Invalid("a document is indexed, not remembered: use IndexDocument")
	case strings.TrimSpace(req.GetText()) == "":
		return rpc.Invalid("give a text to remember")
	case len(req.GetText()) > maxRecordBytes:
		return rpc.Invalid("a record has at most %d KiB: index a longer text as a document", maxRecordBytes>>10)
	case len(req.GetSources()) == 0 && kind != pb.MemoryKind_MEMORY_KIND_WORKING:
		return rpc.Invalid("give a source: only a working note needs none")
	case len(req.GetSources()) > maxSources:
		return rpc.Invalid("a record has at most %d sources", maxSources)
	case !(req.GetConfidence() >= 0 && req.GetConfidence() <= 1):
		return rpc.Invalid("confidence is from 0 to 1")
	case from != nil && !from.IsValid() || until != nil && !until.IsValid():
		return rpc.Invalid("validFrom or validUntil is not a time")
	case from != nil && until != nil && !from.AsTime().Before(until.AsTime()):
		return rpc.Invalid("validUntil is not after validFrom")
	}
	for _, source := range req.GetSources() {
		if err := checkSource(source); err != nil {
			return err
		}
	}
	return checkKinds(kind)
}
