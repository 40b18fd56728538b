"""The embedded server's life cycle: load, listen, poll for changes, and shut down gracefully."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import tensorflow as tf

from flappy_frames.garbage_collection import shorten_gc_pauses
from flappy_frames.quiet import suppress_stderr
from flappy_serving.config_files import ServerConfig
from flappy_serving.grpc_api import GrpcApi
from flappy_serving.http_server import HttpServer
from flappy_serving.memory import keep_freed_memory
from flappy_serving.model import build_session_config
from flappy_serving.options import LoadOptions, ServerOptions
from flappy_serving.registry import ModelRegistry
from flappy_serving.rest_api import RestApi
from flappy_serving.service import ModelService

if sys.platform == "win32":
    from asyncio import run as run_event_loop
else:
    from uvloop import run as run_event_loop

_SHUTDOWN_TIMEOUT_SECONDS = 20
_GIL_SWITCH_SECONDS = 0.001  # A thread that loads or decodes must soon yield to the event loop.

log = logging.getLogger(__name__)


class Server:
    """The constructor loads the models. A server owns its process: its signals, GC and GIL."""

    def __init__(
        self, options: ServerOptions, load_options: LoadOptions, config: ServerConfig
    ) -> None:
        self._options, self._config = options, config
        # All loads share one thread, so that each reuses the malloc arena of the last.
        self._load_executor = ThreadPoolExecutor(1, "load")
        session_config = build_session_config(load_options)
        with (
            suppress_stderr(),
            tf.compat.v1.Session(graph=tf.Graph(), config=session_config) as session,
        ):
            session.run(tf.no_op())  # The first session prints a notice that no log level hides.
        shorten_gc_pauses()
        keep_freed_memory()
        sys.setswitchinterval(_GIL_SWITCH_SECONDS)
        self.registry = ModelRegistry(
            load_options, options.allow_version_labels_for_unavailable_models
        )
        self._load_executor.submit(self.registry.load_initial_models, config.models).result()

    def serve_forever(
        self, home_page: bytes | None = None, ready: Callable[[str], object] | None = None
    ) -> None:
        """Serve until SIGTERM or SIGINT. `ready` is called with the REST URL once it answers."""
        run_event_loop(self._serve(home_page, ready))

    async def _serve(self, home_page: bytes | None, ready: Callable[[str], object] | None) -> None:
        options, stop_event, loop = self._options, asyncio.Event(), asyncio.get_running_loop()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_event.set))
        service = ModelService(self.registry, self._config.max_batch_size)
        grpc_api = await self._start_grpc(service)
        servers: list[Any] = [grpc_api.server]
        if options.rest_api_port:
            servers.append(await self._start_rest(service, home_page))
            if ready:
                url = f"http://{options.format_address(options.rest_api_port)}"
                await asyncio.to_thread(ready, url)

        polls = [(self.registry.poll_versions, options.file_system_poll_wait_seconds)]
        if options.model_config_file:
            poll_config_file = partial(self.registry.poll_config_file, options.model_config_file)
            polls.append((poll_config_file, options.model_config_file_poll_wait_seconds))
        tasks = [
            asyncio.create_task(self._poll_forever(poll, interval, grpc_api))
            for poll, interval in polls
            if interval > 0
        ]
        await stop_event.wait()

        for task in tasks:
            task.cancel()
        await grpc_api.set_health(is_serving=False)
        await asyncio.gather(*(server.stop(_SHUTDOWN_TIMEOUT_SECONDS) for server in servers))

    async def _start_grpc(self, service: ModelService) -> GrpcApi:
        api = GrpcApi(service)
        await api.set_health(is_serving=True)
        if self._options.port:
            address = self._options.format_address(self._options.port)
            api.server.add_insecure_port(address)
            await api.server.start()
            log.info("gRPC at %s", address)
        return api

    async def _start_rest(self, service: ModelService, home_page: bytes | None) -> HttpServer:
        options = self._options
        api = RestApi(
            service,
            options.rest_api_timeout_in_ms / 1000 or None,
            options.rest_api_enable_cors_support,
            self._config.metrics_path,
            home_page,
        )
        server = HttpServer(api.handle_request, service.memory)
        await server.start(options.bind_socket(options.rest_api_port))
        address = options.format_address(options.rest_api_port)
        for name in self.registry.managers:
            log.info("REST at http://%s/v1/models/%s", address, name)
        return server

    async def _poll_forever(
        self, poll: Callable[[], None], interval_seconds: float, grpc_api: GrpcApi
    ) -> None:
        while True:
            await asyncio.sleep(interval_seconds)
            await asyncio.get_running_loop().run_in_executor(self._load_executor, poll)
            await grpc_api.set_health(self.registry.is_ready())
