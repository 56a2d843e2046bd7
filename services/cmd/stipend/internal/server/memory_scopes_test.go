package server_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// TestNoReadCrossesAScope has random keys write, forget and read, and compares every reply with a model that shares no code with the service.
func TestNoReadCrossesAScope(t *testing.T) {
	// Some of the names start with others.
	principals := []string{"a", "ab", "a/p", "a/pq", "a/P", "a/_", "a/p/u", "a/p/u2", "a/pq/u", "ab/p", "ab/p/u"}
	within := func(inner, outer string) bool { return strings.HasPrefix(inner+"/", outer+"/") }
	sees := func(reader, owner *pb.MemoryScope) bool {
		return within(reader.GetPrincipal(), owner.GetPrincipal()) &&
			slices.Contains([]string{"", reader.GetAgent()}, owner.GetAgent()) && slices.Contains([]string{"", reader.GetRun()}, owner.GetRun())
	}
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			e, rng := newEnv(t, testbed.Echo, []files{nil, embedding}[seed]), rand.New(rand.NewPCG(seed, 0))
			pick := func(from ...string) string { return from[rng.IntN(len(from))] }
			keys, model, everHad := map[string]*client.Client{}, map[string]*pb.MemoryScope{}, []string{"m-none"}
			for _, name := range principals {
				keys[name] = e.as(name)
			}
			seen := 0
			for step := range 600 {
				holder, id := pick(principals...), pick(everHad...)
				scope := &pb.MemoryScope{Principal: pick(holder, holder, pick(principals...)), Agent: pick("", "", "x", "y"), Run: pick("", "", "x")}
				memory, allowed, owner := keys[holder].Memory, within(scope.GetPrincipal(), holder), model[id].GetPrincipal()
				var got []*pb.MemoryRecord
				var wanted func(*pb.MemoryScope) bool
				var err error
				switch op := rng.IntN(12); {
				case op < 3 && len(model) < 90:
					var kept *pb.RememberResponse
					if kept, err = memory.Remember(e.ctx, &pb.RememberRequest{Scope: scope, Text: fmt.Sprint("note ", step), Sources: aSource}); err == nil {
						model[kept.GetRecord().GetId()], everHad = scope, append(everHad, kept.GetRecord().GetId())
					}
				case op == 3:
					done, _ := memory.Forget(e.ctx, &pb.ForgetRequest{Target: &pb.ForgetRequest_Id{Id: id}})
					if equal(t, fmt.Sprintf("step %d: %s forgets a record of %s", step, holder, owner), done.GetForgotten() == 1, within(owner, holder)); done.GetForgotten() == 1 {
						delete(model, id)
					}
					continue
				case op < 6:
					_, err = memory.GetMemory(e.ctx, &pb.GetMemoryRequest{Id: id})
					if within(owner, holder) || owner != "" && within(holder, owner) {
						e.must(err)
					} else {
						refused(t, err, connect.CodeNotFound)
					}
					continue
				case op < 9:
					var found *pb.SearchMemoryResponse
					found, err = memory.SearchMemory(e.ctx, &pb.SearchMemoryRequest{Scope: scope, Query: "note", Limit: 100})
					for _, hit := range found.GetHits() {
						got = append(got, hit.GetRecord())
					}
					wanted = func(owner *pb.MemoryScope) bool { return sees(scope, owner) }
				default:
					var listed *pb.ListMemoryResponse
					listed, err = memory.ListMemory(e.ctx, &pb.ListMemoryRequest{Scope: scope, Below: op == 9, PageSize: 1000, History: true, Kinds: []pb.MemoryKind{
						pb.MemoryKind_MEMORY_KIND_FACT, pb.MemoryKind_MEMORY_KIND_AUDIT,
					}})
					wanted = func(owner *pb.MemoryScope) bool { return op == 9 && sees(owner, scope) || op > 9 && sees(scope, owner) }
					got = slices.DeleteFunc(listed.GetRecords(), func(r *pb.MemoryRecord) bool {
						return r.GetKind() == pb.MemoryKind_MEMORY_KIND_AUDIT && wanted(r.GetScope())
					})
				}
				if !allowed {
					refused(t, err, connect.CodePermissionDenied)
					continue
				}
				e.must(err)
				var ids []string
				for _, record := range got {
					ids = append(ids, record.GetId())
				}
				want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(id string) bool { return wanted == nil || !wanted(model[id]) })
				if slices.Sort(ids); !slices.Equal(ids, want) {
					t.Fatalf("step %d: a key of %s in %v read %v, and should have read %v", step, holder, scope, ids, want)
				}
				seen += len(ids)
			}
			if seen < 200 {
				t.Errorf("only %d records were read", seen)
			}
		})
	}
}

func TestAnotherScopeSwaysNoScore(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	score := func() float64 {
		found, err := e.Memory.SearchMemory(e.ctx, &pb.SearchMemoryRequest{Scope: scopeOf("acme/web"), Query: "merger"})
		e.must(err)
		return found.GetHits()[0].GetBm25()
	}
	e.remember(e.Client, &pb.RememberRequest{Scope: scopeOf("acme"), Text: "Is there a merger?"})
	before := score()
	for _, other := range []string{"acme/board", "acme/web/ann", "rival"} {
		e.remember(e.Client, &pb.RememberRequest{Scope: scopeOf(other), Text: "The merger is on, and secret."})
	}
	equal(t, "the score", score(), before)
}
