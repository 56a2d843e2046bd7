package agui

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// Event is an AG-UI 1.0 event. A field that is unset is left out, since clients refuse null.
type Event struct {
	Type      string `json:"type"`
	Timestamp int64  `json:"timestamp,omitempty"`

	ThreadID    string   `json:"threadId,omitempty"`
	RunID       string   `json:"runId,omitempty"`
	ParentRunID string   `json:"parentRunId,omitempty"`
	Outcome     *Outcome `json:"outcome,omitempty"`
	Result      any      `json:"result,omitempty"`
	Usage       []*Usage `json:"usage,omitempty"`
	Message     string   `json:"message,omitempty"`
	Code        string   `json:"code,omitempty"`

	Subagent       string `json:"subagentRunId,omitempty"`
	ParentSubagent string `json:"parentSubagentRunId,omitempty"`
	ParentToolCall string `json:"parentToolCallId,omitempty"`
	StepName       string `json:"stepName,omitempty"`

	MessageID    string `json:"messageId,omitempty"`
	Role         string `json:"role,omitempty"`
	Name         string `json:"name,omitempty"`
	ToolCallID   string `json:"toolCallId,omitempty"`
	ToolCallName string `json:"toolCallName,omitempty"`
	ActivityType string `json:"activityType,omitempty"`

	Delta    any    `json:"delta,omitempty"`
	Content  any    `json:"content,omitempty"`
	Snapshot any    `json:"snapshot,omitempty"`
	Messages any    `json:"messages,omitempty"`
	Value    any    `json:"value,omitempty"`
	Metadata object `json:"metadata,omitempty"`
}

type object = map[string]any

// Outcome is how an AG-UI run or a subagent finished.
type Outcome struct {
	Type       string       `json:"type"`
	Interrupts []*Interrupt `json:"interrupts,omitempty"`
}

// Usage is what one model used during one AG-UI run.
type Usage struct {
	Provider   string `json:"provider"`
	Model      string `json:"model"`
	Input      int64  `json:"inputTokens"`
	Output     int64  `json:"outputTokens"`
	Total      int64  `json:"totalTokens"`
	Reasoning  int64  `json:"reasoningTokens"`
	CacheRead  int64  `json:"cachedInputTokens"`
	CacheWrite int64  `json:"cacheWriteInputTokens"`
}

// Message is an entry of a thread, as a client keeps it.
type Message struct {
	ID           string     `json:"id"`
	Role         string     `json:"role"`
	Name         string     `json:"name,omitempty"`
	Content      any        `json:"content,omitempty"`
	ToolCalls    []toolCall `json:"toolCalls,omitempty"`
	ToolCallID   string     `json:"toolCallId,omitempty"`
	ActivityType string     `json:"activityType,omitempty"`
	Subagent     string     `json:"subagentRunId,omitempty"`
	Metadata     object     `json:"metadata,omitempty"`
}

type toolCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function object `json:"function"`
}

// Mark says what a frame is to a reader that shows the feed as a part of a thread of its own.
type Mark int

const (
	// Plain frames are passed on as they are.
	Plain Mark = iota
	// Opens is a RUN_STARTED, and Reopens what was left open at the interrupt before it.
	Opens
	Reopens
	// Suspends closes what is open, for the interrupt that Closes then states.
	Suspends
	// Closes is a RUN_FINISHED or a RUN_ERROR.
	Closes
	// Resets is the MESSAGES_SNAPSHOT at the start, and Restates one that withdraws text. Its Messages are a []*Message.
	Resets
	Restates
)

// Frame is one event of a feed.
type Frame struct {
	// JSON has no line break. It is nil in a frame that only says what message may come.
	JSON []byte
	Mark Mark
	// Event is set if Mark is. For Suspends, it is the event of the Closes that follows. Nothing in it may be changed.
	Event *Event
	// Adds is the id of the message that the frame adds to the thread, if it adds one.
	Adds string
}

// Encode gives an event as one line of JSON.
func Encode(e *Event) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(e) // it holds only strings, numbers and decoded JSON
	return bytes.TrimSuffix(line.Bytes(), []byte("\n"))
}

// word gives an enum's value without the prefix of its type: "outcome_unknown" for TOOL_STATE_OUTCOME_UNKNOWN.
func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
