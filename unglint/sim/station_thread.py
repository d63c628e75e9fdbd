"""A station in a thread of this process, with a simulated PLC connected to it over loopback."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import Any

from unglint.runtime.station.event_loop import Station
from unglint.sim.plc import SimulatedPlc


@contextmanager
def run_station_in_thread(station: Station, on_started: Callable[[], None] = lambda: None) -> Iterator[SimulatedPlc]:
    """Run the station until the context exits, calling `on_started` once it listens. Its exceptions propagate."""
    port: Future[Any] = Future()
    with ThreadPoolExecutor(1, thread_name_prefix="station") as executor:
        event_loop = executor.submit(asyncio.run, station.run_event_loop(port.set_result))
        wait([port, event_loop], return_when=FIRST_COMPLETED)
        if port.done():
            try:
                on_started()
                with closing(SimulatedPlc(station.config.plc.model_copy(update={"port": port.result()}))) as plc:
                    yield plc
            finally:
                station.request_stop()
        event_loop.result()
