"""An agent of the OpenAI Agents SDK whose calls share one ceiling."""

import os
import sys
import uuid

import openai
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled


@function_tool
def look_up() -> str:
    """Looks up the secret word."""
    return "swordfish"


set_tracing_disabled(True)  # or the SDK sends its traces to OpenAI
client = openai.AsyncOpenAI(
    base_url=os.environ["STIPEND_URL"] + "/v1",
    api_key=os.environ["STIPEND_KEY"],
    default_headers={"Stipend-Job-Key": str(uuid.uuid4()), "Stipend-Budget": "0.25"},
)
agent = Agent(name="finder", model=OpenAIChatCompletionsModel("standard", client), tools=[look_up])  # a tier, or provider/model

try:
    print(Runner.run_sync(agent, "What is the secret word?").final_output)
except openai.APIStatusError as error:
    if error.status_code != 402:
        raise
    sys.exit(f"Stopped by the budget: {error.body}")
