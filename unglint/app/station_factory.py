"""Construction of a station from its configuration."""

from unglint.kernels.backend import ComputeBackend
from unglint.runtime.config import PlcSettings, StationConfig
from unglint.runtime.devices.protocols import Devices
from unglint.runtime.plc.modbus.client import ModbusBlockClient
from unglint.runtime.plc.modbus.rtu_server import RtuServer
from unglint.runtime.plc.modbus.tcp_server import TcpServer
from unglint.runtime.plc.polling import PollingTransport
from unglint.runtime.plc.transport import PlcTransport
from unglint.runtime.station.event_loop import Station
from unglint.runtime.station.recipes import load_recipes
from unglint.runtime.telemetry.subscriber import StationTelemetry


def create_transport(settings: PlcSettings) -> PlcTransport:
    """Return the Modbus client or server that `settings` selects."""
    if settings.role == "client":
        return PollingTransport(ModbusBlockClient(settings), settings)
    return RtuServer(settings) if settings.serial_port else TcpServer(settings)


def create_station(config: StationConfig, devices: Devices, backend: ComputeBackend) -> Station:
    """Load the recipes, and return a station that inspects with them."""
    recipes = load_recipes(config, devices, backend)
    return Station(config, devices, recipes, create_transport(config.plc), backend.description)


def subscribe_telemetry(station: Station) -> StationTelemetry:
    """Add metrics and drift alarms to a station that has not started."""
    telemetry = StationTelemetry(station.description)
    station.add_subscriber(telemetry)
    return telemetry
