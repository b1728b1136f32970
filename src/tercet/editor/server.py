"""The review's server. It answers on loopback alone, under a secret path, and only to its own pages."""

import hmac
import io
import secrets
import socket
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import flask
from pydantic import ValidationError
from werkzeug.serving import WSGIRequestHandler, make_server

from tercet.data.load import require_outside
from tercet.editor.archive import Archive
from tercet.editor.draft import Edit, Stale
from tercet.editor.footage import encoded, pieces_of
from tercet.editor.session import Session
from tercet.editor.store import DRAFTS, LEDGER
from tercet.errors import TercetError
from tercet.files import PathLike, as_path
from tercet.folders import held
from tercet.media.times import without
from tercet.reports.pages import page
from tercet.wording import sentence

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Quiet(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Log nothing, since a request line holds the secret token."""


def _application(session: Session, token: str) -> flask.Flask:
    """Build the review's Flask app. Operations go by their numbers, so that no address holds a name or a path."""
    app, site = flask.Flask(__name__, static_folder=None), flask.Blueprint("site", __name__)
    app.config["MAX_CONTENT_LENGTH"] = 2**16
    names = session.archive.names
    numbers = {name: number for number, name in enumerate(names)}

    def named(number: int) -> str:
        return names[number] if number < len(names) else flask.abort(404)

    def suggested() -> list[dict[str, Any]]:
        return [
            each | {"page": f"{numbers[each['name']]}#t={each['start']:g}&end={each['end']:g}"}
            for each in session.suggestions()
        ]

    @app.before_request
    def admit() -> None:
        request = flask.request
        host, given = request.headers.get("Host", ""), request.path.split("/")[1]
        # A tunnel may bring it to another port. A site that points its own name at loopback still sends that name.
        is_local = host.rsplit(":", 1)[0] in (_LOOPBACK, "localhost")
        is_own = request.headers.get("Origin", f"http://{host}" * (request.method == "GET")) == f"http://{host}"
        if not (is_local and is_own and hmac.compare_digest(given.encode(), token.encode())):
            flask.abort(403)

    @app.after_request
    def guard(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(TercetError)
    @app.errorhandler(OSError)
    def refuse(error: Exception) -> tuple[str, int, dict[str, str]]:
        return str(error), 409 if isinstance(error, Stale) else 400, {"Content-Type": "text/plain; charset=utf-8"}

    @site.get("/")
    def home() -> str:
        drafts = session.store.drafts
        confirmed = [
            sum(end - start for start, end in drafts[name].confirmed) if name in drafts else 0 for name in names
        ]
        classes = sorted(session.seconds().items(), key=lambda item: -item[1])
        return page(
            "review.html",
            title="Review",
            suggestions=suggested(),
            operations=list(zip(names, confirmed, strict=True)),
            classes=[(sentence(parts, session.parts), seconds) for parts, seconds in classes],
        )

    @site.get("/suggestions")
    def suggestions() -> list[dict[str, Any]]:
        return suggested()

    @site.get("/<int:number>")
    def editor(number: int) -> str:
        draft, source = session.draft(name := named(number)), session.archive.source(name)
        pieces = [{"start": start, "url": f"{number}/video/{n}"} for n, (start, _) in enumerate(pieces_of(source))]
        pictured = source.pictured(1)
        data = {
            "unpictured": without([(0, draft.duration)], pictured),
            "number": number,
            "duration": draft.duration,
            "pieces": pieces,
            "parts": session.parts,
        }
        return page("editor.html", title=name, data=data | {"opening": pictured[0][0], "state": session.state(name)})

    @site.get("/<int:number>/state")
    def state(number: int) -> dict[str, Any]:
        unchanged = flask.request.args.get("revision", type=int) == session.draft(named(number)).revision
        return {} if unchanged else session.state(named(number))

    @site.post("/<int:number>/edit")
    def edit(number: int) -> dict[str, Any]:
        try:
            session.edit(named(number), Edit.model_validate_json(flask.request.get_data()))
        except ValidationError as error:
            raise TercetError(f"That edit cannot be made: {error.errors()[0]['msg']}.") from None
        return session.state(named(number))

    @site.get("/<int:number>/video/<int:piece>")
    def video(number: int, piece: int) -> flask.Response:
        pieces = pieces_of(source := session.archive.source(named(number)))
        start, file = pieces[piece] if piece < len(pieces) else flask.abort(404)
        if isinstance(file, Path):
            return flask.send_file(file.absolute(), download_name=f"video{file.suffix}")
        return flask.send_file(io.BytesIO(encoded(source, start, file)), "video/mp4")

    app.register_blueprint(site, url_prefix=f"/{token}")
    return app


class Review:
    """A running review. Open its `url`, and `close` it when you are done, or use it in a `with` block."""

    def __init__(self, archive: Archive, folder: Path, port: int) -> None:
        self.folder, token = folder, secrets.token_urlsafe(24)
        with ExitStack() as stack:
            stack.enter_context(held(folder, below=[DRAFTS], private=True))
            application = _application(Session(archive, folder), token)
            listener = stack.enter_context(socket.create_server((_LOOPBACK, port)))
            server = make_server(_LOOPBACK, port, application, True, request_handler=_Quiet, fd=listener.fileno())
            stack.callback(server.server_close)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            self.url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> "Review":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def review(predictions: PathLike, out: PathLike, *, source: PathLike | None = None, port: int = 0) -> Review:
    """Serve pages on which a person corrects predictions, or labels bare videos, into the dataset `out`.

    The same call again goes on with that dataset, also with a later model's predictions. `source` says where the
    videos are, if they have moved. With no `port`, a free one is taken.
    """
    if not 0 <= port < 2**16:
        raise TercetError(f"Expected a port up to 65535; found {port}.")
    if not (as_path(out) / LEDGER).exists():
        require_outside(Path(out), [each for each in (predictions, source) if each])
    return Review(Archive(as_path(predictions), source), Path(out), port)
