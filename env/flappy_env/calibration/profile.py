"""`GameProfile`: what a client needs to see and to drive one calibrated game."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from flappy_frames.errors import FlappyError

type _Pixels = Annotated[int, msgspec.Meta(ge=0, le=10_000)]


class GameProfile(msgspec.Struct, forbid_unknown_fields=True):
    source: str  # a digest of the game's command or address, which may itself hold a private path
    window_size: tuple[_Pixels, _Pixels]
    playfield: tuple[_Pixels, _Pixels, _Pixels, _Pixels]  # left, top, width, height
    pipe_overhang: Annotated[float, msgspec.Meta(ge=0, le=20)]  # in pixels of 288x404
    frame_rate: Annotated[float, msgspec.Meta(ge=10, le=240)]  # as measured, with its fraction
    key: str  # an X11 key name, "click", or the position "X,Y" of a click
    hold: bool  # whether the key must stay down for a frame
    delay: int  # frames
    delay_jitter: float
    position_error: float  # in pixels of 288x404
    tilt_slope: Annotated[float, msgspec.Meta(ge=0, le=20)] = 0  # as in `Geometry`
    start_key: str = ""  # the input that leaves the menu, if `key` does not

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))


def create_profile(values: Mapping[str, Any]) -> GameProfile:
    try:
        return msgspec.convert(values, GameProfile, strict=False)
    except msgspec.ValidationError as error:
        raise FlappyError(str(error).replace("$.", "")) from error
