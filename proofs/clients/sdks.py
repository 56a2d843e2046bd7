"""Agent loops on the official SDKs. They know nothing of Stipend: each takes its key and URL from the environment."""

import sys

import anthropic
import openai
from anthropic.types import MessageParam
from openai.types.responses import ResponseInputParam

PROMPT = "What is the secret word?"


def look_up() -> str:
    return "swordfish"


def with_openai() -> str:
    client = openai.OpenAI()
    items: ResponseInputParam = [{"role": "user", "content": PROMPT}]
    previous: str | openai.Omit = openai.omit
    while True:
        response = client.responses.create(
            model="gpt-5.5",
            input=items,
            previous_response_id=previous,
            tools=[{"type": "function", "name": "look_up", "parameters": {"type": "object"}, "strict": False}],
        )
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        previous = response.id
        items = [{"type": "function_call_output", "call_id": call.call_id, "output": look_up()} for call in calls]


def with_anthropic() -> str:
    client = anthropic.Anthropic()
    messages: list[MessageParam] = [{"role": "user", "content": PROMPT}]
    while True:
        reply = client.messages.create(
            model="claude-opus-5-6",
            max_tokens=8000,
            messages=messages,
            tools=[{"name": "look_up", "input_schema": {"type": "object"}}],
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in reply.content if block.type == "text")
        messages.append({"role": "assistant", "content": reply.content})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": c.id, "content": look_up()} for c in calls]}
        )


if __name__ == "__main__":
    print({"openai": with_openai, "anthropic": with_anthropic}[sys.argv[1]]())
