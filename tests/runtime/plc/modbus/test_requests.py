"""Requests and the responses that the Modbus application protocol specifies for them."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unglint.runtime.plc.modbus.requests import answer_request


def execute_request(request):
    """Return the response, and the writes that reached the registers."""
    writes = []
    registers = SimpleNamespace(
        read_command=lambda: range(8),
        read_status=lambda: range(100, 124),
        write_command=lambda address, values: writes.append((address, values)),
    )
    return answer_request(request, registers), writes


@pytest.mark.parametrize(
    ("request_hex", "response_hex", "expected_writes"),
    [
        ("03 0006 0002", "03 04 0006 0007", []),
        ("03 007b 0001", "03 02 007b", []),
        ("03 007b 0002", "83 02", []),
        ("03 0000 007d", "83 02", []),
        ("03 0000 007e", "83 03", []),
        ("03 0000 0000", "83 03", []),
        ("03 0000 0001 00", "83 03", []),
        ("06 0007 abcd", "06 0007 abcd", [(7, [0xABCD])]),
        ("06 0064 0001", "86 02", []),
        ("06 0000 00", "86 03", []),
        ("10 0006 0002 04 0001 ffff", "10 0006 0002", [(6, [1, 0xFFFF])]),
        ("10 0007 0002 04 0001 0002", "90 02", []),
        ("10 0000 0002 02 0001 0002", "90 03", []),
        ("10 0000 0002 04 0001", "90 03", []),
        ("10 0000 0000 00", "90 03", []),
        ("04 0000 0001", "84 01", []),
    ],
)
def test_request_gets_the_specified_response(request_hex, response_hex, expected_writes):
    assert execute_request(bytes.fromhex(request_hex)) == (bytes.fromhex(response_hex), expected_writes)


@given(st.sampled_from([3, 6, 16]), st.lists(st.sampled_from([0, 0, 0, 1, 2, 7, 255]), max_size=10))
def test_arbitrary_request_is_answered_and_an_exception_writes_nothing(function, body):
    response, writes = execute_request(bytes([function, *body]))
    assert response[0] & 0x7F == function
    assert len(writes) == (response[0] in (6, 16))
