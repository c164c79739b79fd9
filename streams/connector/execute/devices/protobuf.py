"""Changes a claim's finalizers or holders, and leaves every other byte of it as it is.

The API server stores a driver's parameters as their author spelt them, and compares them byte by byte. Any patch
or JSON update spells them anew, and is refused as a change to an immutable field. Only protobuf keeps them.
"""

from collections.abc import Iterator, Sequence

from streams.connector.client.rest import Manifest

PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
# The numbers that lead from the envelope to each field, from Kubernetes' generated.proto files.
_VERSION, _FINALIZERS, _RESERVED_FOR = (2, 1, 6), (2, 1, 14), (2, 3, 2)
_HOLDER_FIELDS = {"apiGroup": 1, "resource": 3, "name": 4, "uid": 5}
_LENGTH_DELIMITED = 2


def with_finalizers(claim: bytes, version: str, finalizers: Sequence[str]) -> bytes:
    return _edited(claim, version, _FINALIZERS, [each.encode() for each in finalizers])


def with_holders(claim: bytes, version: str, holders: Sequence[Manifest]) -> bytes:
    encoded = [
        b"".join(_field(number, each.get(key, "").encode()) for key, number in _HOLDER_FIELDS.items())
        for each in holders
    ]
    return _edited(claim, version, _RESERVED_FOR, encoded)


def _edited(claim: bytes, version: str, path: Sequence[int], values: list[bytes]) -> bytes:
    envelope = _replaced(claim.removeprefix(_MAGIC), _VERSION, [version.encode()])
    return _MAGIC + _replaced(envelope, path, values)


def _replaced(message: bytes, path: Sequence[int], values: list[bytes]) -> bytes:
    fields = list(_fields(message))
    if len(path) > 1:
        inner = b"".join(value for number, value, _ in fields if number == path[0])
        values = [_replaced(inner, path[1:], values)]
    kept = (whole for number, _, whole in fields if number != path[0])
    return b"".join((*kept, *(_field(path[0], value) for value in values)))


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each field's number, value and whole encoding. Kubernetes uses no fields of fixed width."""
    start = 0
    while start < len(message):
        key, after_key = _read_varint(message, start)
        length, after_length = _read_varint(message, after_key)
        end = after_length + (length if key & 7 == _LENGTH_DELIMITED else 0)
        yield key >> 3, message[after_length:end], message[start:end]
        start = end


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    if data[start] < 0x80:
        return data[start], start + 1
    rest, end = _read_varint(data, start + 1)
    return data[start] & 0x7F | rest << 7, end
