"""A Pydantic AI agent whose calls share one ceiling."""

import os
import sys
import uuid

import openai
from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def look_up() -> str:
    """Looks up the secret word."""
    return "swordfish"


client = openai.AsyncOpenAI(
    base_url=os.environ["STIPEND_URL"] + "/v1",
    api_key=os.environ["STIPEND_KEY"],
    default_headers={"Stipend-Job-Key": str(uuid.uuid4()), "Stipend-Budget": "0.25"},
)
model = OpenAIChatModel("standard", provider=OpenAIProvider(openai_client=client))  # a tier, or provider/model

try:
    print(Agent(model, tools=[look_up]).run_sync("What is the secret word?").output)
except ModelHTTPError as error:
    if error.status_code != 402:
        raise
    sys.exit(f"Stopped by the budget: {error.body}")
