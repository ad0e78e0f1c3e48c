"""The console's buttons: the routes that change something, and what they then say.

Each redirects to a page with `done=` in its address. Such a page says what happened and has no
buttons, so the second half of a double click cannot land on another button.
"""

from datetime import timedelta
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from pydantic import AwareDatetime

from sagacity.inspection.repairs import cancel_run
from sagacity.limits import checked_id
from sagacity.web.api import CronVerb, Verdict, control_cron, forked, judge
from sagacity.web.parameters import Field, Id, Store
from sagacity.web.rendering import redirect

router = APIRouter(include_in_schema=False)


async def _form(request: Request) -> dict[str, str]:
    fields = parse_qsl((await request.body()).decode())
    return {name: checked_id(value.strip(), name) for name, value in fields if value.strip()}


@router.post("/run/cancel")
def cancel(request: Request, store: Store, id: Id, workflow: Field = None) -> Response:
    if cancel_run(store, id, workflow):
        done = "cancel"
    else:
        has_ended = store.runtime.run(id, workflow=workflow).state.is_terminal
        done = "ended" if has_ended else "undoing"
    return redirect(request, "run", workflow=workflow, id=id, done=done)


@router.post("/run/fork")
def fork(
    request: Request,
    store: Store,
    form: Annotated[dict[str, str], Depends(_form)],
    id: Id,
    workflow: Field = None,
) -> Response:
    """Fork a run. The form names the fork, so that sending it twice makes only one."""
    if "new_id" not in form:
        raise ValueError("give the new run an id")
    new_id = forked(store, id, workflow, form.get("at"), form["new_id"])
    return redirect(request, "run", workflow=workflow, id=new_id, done="fork")


@router.post("/cron/{verb}")
def control(request: Request, store: Store, verb: CronVerb, name: Id, command_id: Id) -> Response:
    control_cron(store, verb, name, command_id)
    return redirect(request, "cron", name=name, done=verb)


@router.post("/dead-letter/{verdict}")
def judge_letter(request: Request, store: Store, verdict: Verdict, id: Id) -> Response:
    """Replay or discard a letter. The letter's own page then says which was done."""
    judge(store, verdict, ids=[id])
    return redirect(request, "dead-letter", id=id)


@router.post("/dead-letters/{verdict}")
def judge_group(
    request: Request,
    store: Store,
    verdict: Verdict,
    group: Id,
    until: AwareDatetime,
    domain: Field = None,
    component: Field = None,
) -> Response:
    """Replay or discard a group's letters, except those that failed after `until`.

    `until` protects the letters that arrived after the operator's page was drawn.
    """
    before = until + timedelta.resolution
    count = judge(store, verdict, group=group, domain=domain, before=before)
    done = verdict if count else "judged"
    return redirect(
        request, "dead-letters", domain=domain, component=component, done=done, count=count
    )
