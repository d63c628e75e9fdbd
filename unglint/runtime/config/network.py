"""The `[plc]` and `[screen]` tables of station.toml: the station's two network interfaces."""

from ipaddress import IPv4Address
from typing import Annotated, Literal

from pydantic import Field, IPvAnyAddress, PositiveFloat, PositiveInt, model_validator

from unglint.files.settings import RelativePath, Settings

Port = Annotated[int, Field(ge=0, le=65535)]
_LOOPBACK = IPv4Address("127.0.0.1")


class PlcSettings(Settings):
    """The Modbus connection to the PLC."""

    role: Literal["server", "client"] = "server"
    host: IPvAnyAddress = _LOOPBACK
    """The address to listen on, or for a client the address of the PLC."""
    port: Port = 5020
    serial_port: RelativePath | None = None
    """Selects Modbus RTU."""
    baud: PositiveInt = 19200
    parity: Literal["even", "odd", "none"] = "even"
    unit: int = Field(1, ge=1, le=255)
    command_offset: int = Field(0, ge=0, le=65528)
    status_offset: int = Field(100, ge=0, le=65512)
    poll_ms: float = Field(10.0, ge=1, le=1000)
    heartbeat_timeout_s: float = Field(3.0, ge=0)
    """0 disables the heartbeat check, for bench tests."""
    word_order: Literal["high_first", "low_first"] = "high_first"
    allowed_clients: tuple[IPvAnyAddress, ...] = ()
    allow_simulated: bool = False

    @model_validator(mode="after")
    def _validate_offsets(self) -> "PlcSettings":
        offsets = f"has command_offset = {self.command_offset} and status_offset = {self.status_offset}"
        if self.role == "server" and (self.command_offset, self.status_offset) != (0, 100):
            raise ValueError(f'{offsets}, which only a client can change. Set role = "client", or remove the offsets.')
        if -24 < self.status_offset - self.command_offset < 8:
            raise ValueError(
                f"{offsets}, so the blocks overlap. The command block needs 8 registers and the status block 24."
            )
        return self

    @property
    def low_word_first(self) -> bool:
        """Whether the low word of a 32-bit value has the lower address."""
        return self.word_order == "low_first"

    @property
    def address(self) -> str:
        """The serial port, or `host:port`."""
        return str(self.serial_port or f"{self.host}:{self.port}")


class ScreenSettings(Settings):
    """The web server of the operator screen, and the thresholds of its alarms."""

    enabled: bool = True
    host: IPvAnyAddress = _LOOPBACK
    port: Port = 8080
    token: str | None = Field(None, repr=False)
    names: tuple[str, ...] = ()
    """The host names that browsers may use."""
    alarm_run: PositiveInt = 5
    alarm_drift: PositiveFloat = 0.15

    @model_validator(mode="after")
    def _validate_token(self) -> "ScreenSettings":
        if (self.token is not None or not self.host.is_loopback) and len(self.token or "") < 16:
            raise ValueError("needs a token of 16 characters or more. Generate one with `openssl rand -hex 16`.")
        return self
