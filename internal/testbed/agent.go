package testbed

import (
	"encoding/json"

	"google.golang.org/protobuf/types/known/structpb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// Turn counts the replies that a request's conversation has had, in any API.
func Turn(r *simulator.Request) int {
	return int(r.Body.Get(`messages.#(role=="assistant")#|#`).Int() + r.Body.Get(`contents.#(role=="model")#|#`).Int() +
		r.Body.Get(`input.#(call_id%"*_0")#|#(type=="function_call")#|#`).Int() + r.Body.Get(`input.#(call_id%"c0*")#|#(type=="function_call")#|#`).Int())
}

// Turns plays one conversation, however often a turn is asked for. The last reply repeats.
func Turns(replies ...simulator.Reply) Script {
	return func(r *simulator.Request) simulator.Reply { return replies[min(Turn(r), len(replies)-1)] }
}

// Calls is a reply that calls tools: a name, its arguments, and so on.
func Calls(namesAndArguments ...string) (reply simulator.Reply) {
	for i := 0; i < len(namesAndArguments); i += 2 {
		reply.ToolCalls = append(reply.ToolCalls, simulator.ToolCall{Name: namesAndArguments[i], Arguments: namesAndArguments[i+1]})
	}
	return reply
}

// Agent is an agent node whose prompt is its id.
func Agent(id string, tools ...string) *pb.NodeSpec {
	return &pb.NodeSpec{Id: id, Skill: "agent", Input: &pb.NodeInput{Prompt: id, Tools: tools}}
}

// Tool is a node that calls a tool with some JSON.
func Tool(id, tool, arguments string, after ...string) *pb.NodeSpec {
	return &pb.NodeSpec{Id: id, Tool: tool, After: after, Input: &pb.NodeInput{Arguments: Struct(arguments)}}
}

// Struct reads a JSON object, which must be valid.
func Struct(text string) *structpb.Struct {
	value := new(structpb.Struct)
	if err := json.Unmarshal([]byte(text), value); err != nil {
		panic(err)
	}
	return value
}
