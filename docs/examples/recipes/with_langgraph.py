"""A LangGraph agent whose calls share one ceiling."""

import os
import sys
import uuid

import openai
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import SecretStr


def look_up() -> str:
    """Looks up the secret word."""
    return "swordfish"


model = ChatOpenAI(
    model="standard",  # a tier, or provider/model
    base_url=os.environ["STIPEND_URL"] + "/v1",
    api_key=SecretStr(os.environ["STIPEND_KEY"]),
    default_headers={"Stipend-Job-Key": str(uuid.uuid4()), "Stipend-Budget": "0.25"},
).bind_tools([look_up])


def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [model.invoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([look_up]))
graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")

try:
    print(graph.compile().invoke({"messages": [HumanMessage("What is the secret word?")]})["messages"][-1].content)
except openai.APIStatusError as error:
    if error.status_code != 402:
        raise
    sys.exit(f"Stopped by the budget: {error.body}")
