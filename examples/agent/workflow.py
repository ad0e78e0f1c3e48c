"""A job: the model thinks and calls tools, until it has an answer."""

from functools import partial

from sagacity import Rejected, RunContext, workflow

from .steps import think, undo_tool, use_tool
from .values import Decision, Message, Task, ToolCall

MAX_TURNS = 10


@workflow("agent")
async def agent(run: RunContext, task: Task) -> str:
    history = [Message(role="user", text=task.prompt)]
    for _ in range(MAX_TURNS):
        reply = await run.step(think, history, idempotent=True, cancellable=True, timeout=10)
        if (call := reply.call) is None:
            return reply.text
        if not call.is_risky:
            result = await run.step(use_tool, call, idempotent=True)
        elif await is_approved(run, call):
            result = await run.step(use_tool, call, idempotent=True, compensate=undo_tool)
        else:
            result = "The user refused."
        history += [reply, Message(role="tool", text=result)]
    raise Rejected(f"the model had no answer after {MAX_TURNS} turns", "too_many_turns")


async def is_approved(run: RunContext, call: ToolCall) -> bool:
    """Ask a person about a call, and wait. The job's deadline limits the wait."""
    request = run.new_id()
    run.emit({"kind": "approval", "text": f"May the agent do this? {call}", "request": request})
    decision = await run.answer(Decision, partial(check_decision, request))
    return decision.approved


def check_decision(request: str, decision: Decision) -> Decision:
    """Accept only a decision on the open request, so that no other can approve this call."""
    if decision.request != request:
        raise Rejected("the job is not waiting for that decision", "unknown_request")
    return decision
