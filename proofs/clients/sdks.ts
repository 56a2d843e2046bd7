// Agent loops on the official SDKs and the AI SDK. They know nothing of Stipend: each takes its key and URL from the environment.
import { openai } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const prompt = "What is the secret word?";
const parameters = { type: "object" as const, properties: {} };
const lookUp = () => "swordfish";

const agents: Record<string, () => Promise<string | null>> = {
  async openai() {
    const client = new OpenAI();
    const messages: OpenAI.ChatCompletionMessageParam[] = [{ role: "user", content: prompt }];
    for (;;) {
      const stream = client.chat.completions.stream({ model: "gpt-5.5", messages, tools: [{ type: "function", function: { name: "look_up", parameters } }] });
      const message = await stream.finalMessage();
      if (!message.tool_calls?.length) return message.content;
      messages.push(message, ...message.tool_calls.map((call) => ({ role: "tool" as const, tool_call_id: call.id, content: lookUp() })));
    }
  },

  async anthropic() {
    const client = new Anthropic();
    const messages: Anthropic.MessageParam[] = [{ role: "user", content: prompt }];
    for (;;) {
      const stream = client.messages.stream({ model: "claude-opus-5-6", max_tokens: 128000, messages, tools: [{ name: "look_up", input_schema: parameters }] });
      const { content } = await stream.finalMessage();
      const calls = content.filter((block) => block.type === "tool_use");
      if (calls.length === 0) return stream.finalText();
      messages.push({ role: "assistant", content }, { role: "user", content: calls.map((call) => ({ type: "tool_result", tool_use_id: call.id, content: lookUp() })) });
    }
  },

  // Refused, it logs the error and exits with 0.
  async ai() {
    const tools = { look_up: tool({ inputSchema: z.object({}), execute: lookUp }) };
    let text = "";
    for await (const piece of streamText({ model: openai("gpt-5.5"), prompt, tools, stopWhen: () => false }).textStream) text += piece;
    return text;
  },
};

console.log(await agents[process.argv[2]]());
