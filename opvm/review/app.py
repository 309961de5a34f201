"""The page's routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

from fastapi import BackgroundTasks, Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from opvm.dataset.journal import Affine
from opvm.dataset.reading import Dataset
from opvm.errors import OpvmError
from opvm.review import showing
from opvm.review.clerk import Clerk
from opvm.review.desk import Desk
from opvm.review.guard import Guard
from opvm.review.queues import NONE, Filters, Team, lists_of, queue
from opvm.review.requests import Name, Verdict, decisions_for, undoing
from opvm.review.rows import Row, row_of

_PAGE = Path(__file__).with_name("page")
# Windows' registry may call a script plain text, which browsers then refuse to run.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class _Asker(BaseModel):
    reviewer: Name
    blind: bool = False


class _Listing(_Asker, Filters):
    pass


class _One(_Asker):
    id: str


class _Some(_Asker):
    ids: list[str] = Field(max_length=200)


def make_app(path: Path, team: Team, *, reviewer: str = "", token: str | None = None) -> FastAPI:
    """`reviewer` is the name that the page starts with. With none, it asks."""
    desk = Desk(path)
    clerk = Clerk(desk)
    files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _MEDIA_TYPES}

    @asynccontextmanager
    async def with_clerk(_: FastAPI) -> AsyncIterator[None]:
        clerk.start()
        yield
        clerk.stop()

    app = FastAPI(lifespan=with_clerk, openapi_url=None)
    app.add_middleware(Guard, token=token)
    for kind in (OpvmError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _explained)

    def data() -> Dataset:
        with desk.current():
            return desk.data

    def news(name: str) -> Row:
        return {"team": team.members(name), "generation": desk.data.manifest.generation, "trouble": clerk.trouble}

    @app.get("/")
    @app.get("/page/{name}")
    def page(name: str = "index.html") -> Response:
        if name not in files:
            return JSONResponse({"error": "There is no such file."}, 404)
        return Response(files[name].read_bytes(), media_type=_MEDIA_TYPES[files[name].suffix])

    @app.get("/picture")
    def picture(id: str, layer: showing.Layer | Literal["preview"], at: str = "") -> Response:
        content, media_type = showing.picture(data(), id, layer, at)
        return Response(content, media_type=media_type)

    @app.post("/api/start")
    def start() -> Row:
        pairs = data().pairs
        values = {name: sorted(pairs[name].fillna(NONE).unique()) for name in ("verdict", "source", "split", "light")}
        return {"name": path.resolve().name, "reviewer": reviewer, "classes": desk.data.classes, "values": values}

    @app.post("/api/queue")
    def listed(asked: _Listing) -> Response:
        with desk.current():
            return JSONResponse({"ids": queue(desk, asked, asked.reviewer, team)} | news(asked.reviewer))

    @app.post("/api/progress")
    def progress(asked: _Asker, afterwards: BackgroundTasks) -> Row:
        # Not at the start, which would delay the first picture, nor at the first mend, which would wait for it.
        afterwards.add_task(import_module, "opvm.review.spreading")
        with desk.current():
            counts = {name: int(members.sum()) for name, members in lists_of(desk).items()}
            decided = sum(pair_id in desk.places for pair_id in desk.words)
            return {"counts": counts, "decided": decided} | news(asked.reviewer)

    @app.post("/api/pair")
    def pair(asked: _One) -> Row:
        with desk.current():
            found, dataset = showing.detail(desk, asked.id, asked.reviewer, blind=asked.blind), desk.data
        return found if found["stored"] else showing.with_originals(dataset, found)

    @app.post("/api/tiles")
    def tiles(asked: _Some) -> list[Row]:
        with desk.current():
            return [
                showing.summary(desk, row_of(desk.data, id_), asked.reviewer, blind=asked.blind) for id_ in asked.ids
            ]

    @app.post("/api/ties")
    def ties(id: Annotated[str, Body()], matrix: Annotated[Affine, Body()]) -> Row:
        return showing.ties(data(), id, matrix)

    @app.post("/api/pinned")
    def pinned(asked: _One) -> Row:
        return {"pinned": showing.pinned_in(data(), asked.id)}

    @app.post("/api/decide")
    def decide(verdict: Verdict) -> Row:
        with desk.current():
            desk.record(verdict.reviewer, decisions_for(desk, verdict))
            clerk.nudge()
            return {"ids": desk.steps[verdict.reviewer][verdict.step]} | news(verdict.reviewer)

    @app.post("/api/undo")
    def undo(asked: _Asker) -> Row:
        with desk.current():
            desk.record(asked.reviewer, decisions := undoing(desk, asked.reviewer))
            has_edits = any(row_of(desk.data, decision.id)["edits"] for decision in decisions)
        if has_edits:  # the page goes back to the pair, which should look as it did
            clerk.catch_up_now()
        clerk.nudge()
        return {"ids": [decision.id for decision in decisions]} | news(asked.reviewer)

    return app


def _explained(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return JSONResponse({"error": f"{first['loc'][-1]}: {first['msg']}"}, 422)
    return JSONResponse({"error": str(error).encode(errors="replace").decode()}, 409)
