"""Puts the dashboard together and serves it."""

from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web

from sortal_dashboard.guard import guard_for
from sortal_dashboard.pages.labels import Labels
from sortal_dashboard.pages.models import Models
from sortal_dashboard.pages.review import Review
from sortal_dashboard.pages.routing import routes_for
from sortal_dashboard.pages.stream import Stream
from sortal_dashboard.review.desk import Desk
from sortal_dashboard.stream.watcher import Watcher
from sortal_dashboard.versions import StoreActions, Versions
from sortal_services.listening import listen, url_of
from sortal_services.messages.types import LARGEST_RECORD
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore

_FILES = Path(__file__).parent / "static"


async def serve_dashboard(settings: Settings, actions: StoreActions) -> None:
    """Until it is cancelled. It starts without Kafka too, and then says so on the page."""
    application = web.Application(middlewares=[guard_for(settings)], client_max_size=LARGEST_RECORD)
    versions = Versions(ModelStore(settings), actions)
    versions.look_again()
    watcher = Watcher(settings, versions)
    desk = Desk(settings, watcher, versions)
    pages = (
        Stream(settings, versions, watcher),
        Review(versions, watcher, desk),
        Models(settings, versions, watcher),
        Labels(versions),
    )

    async def page(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_FILES / "index.html")

    routes = [route for each in pages for route in routes_for(each.works, versions, watcher)]
    application.add_routes([web.get("/", page), web.static("/static", _FILES), *routes])
    async with AsyncExitStack() as stack:
        stack.push_async_callback(desk.close)
        stack.push_async_callback((await listen(application, settings.dashboard_http)).cleanup)
        print(f"ready: {url_of(settings.dashboard_http)}", flush=True)
        await watcher.run()
