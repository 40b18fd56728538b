"""The shapes and colours of birds and pipes. Both renderers use them."""

from dataclasses import dataclass

import numpy as np

from flappy_frames.errors import FlappyError

TILTS = np.arange(-90, 31, 5)  # degrees, beak up
WING_PHASES = 3

# A bird is rasterised as a map of these part indices, with 0 for empty.
BODY, BELLY, WING, BEAK, EYE, PUPIL, OUTLINE = range(1, 8)
BIRD_COLOURS = np.array(
    [
        (0, 0, 0),
        (235, 84, 72),
        (255, 196, 140),
        (168, 44, 62),
        (255, 184, 28),
        (255, 255, 255),
        (30, 24, 44),
        (74, 28, 48),
    ],
    np.uint8,
)

# Our pipes are vertical stripes: (from, to) as fractions of the width, and a colour.
PIPE_STRIPES = (
    (0 / 26, 1 / 26, (22, 40, 74)),
    (1 / 26, 4 / 26, (58, 104, 168)),
    (4 / 26, 8 / 26, (92, 146, 204)),
    (8 / 26, 19 / 26, (58, 104, 168)),
    (19 / 26, 25 / 26, (40, 76, 132)),
    (25 / 26, 26 / 26, (22, 40, 74)),
)


@dataclass(frozen=True)
class BirdShape:
    """A bird's shape, in units of half its box. The defaults are an ellipse that fills the box."""

    length: float = 1
    depth: float = 1
    squareness: float = 2  # the exponent of the body's superellipse
    beak: float = 0  # the x of the beak's tip; 0 for none
    beak_y: float = 0.1
    tail: float = 0
    wing: float = 0  # the amplitude of the wing's motion


PLAIN_BIRD = BirdShape()
OUR_BIRD = BirdShape(length=0.94, beak=1.12, tail=1.08, wing=0.3)


def sample_bird_shape(rng: np.random.Generator) -> BirdShape:
    def sample_optional(low: float, radius_y: float) -> float:
        return rng.uniform(low, radius_y) * (rng.random() < 0.7)

    return BirdShape(
        length=rng.uniform(0.72, 1.05),
        depth=rng.uniform(0.9, 1.1),
        squareness=float(rng.choice([1.6, 2, 2, 2, 2.5, 3, 8])),
        beak=sample_optional(1, 1.2),
        beak_y=rng.uniform(-0.1, 0.5),
        tail=sample_optional(0.95, 1.15),
        wing=sample_optional(0.3, 0.9),
    )


def get_canvas_size(width: int, height: int) -> int:
    """Return the side of a square that holds any bird of this box at any tilt."""
    return 2 * int(np.hypot(width, height) * 0.58)


def rasterize_bird(bird: BirdShape, width: int, height: int, tilts: np.ndarray) -> np.ndarray:
    """Return part maps `[tilts, WING_PHASES, size, size]`, centred on the bird's box."""
    size = get_canvas_size(width, height)
    down, right = np.mgrid[:size, :size].astype(np.float32) + 0.5 - size / 2
    angle = np.radians(tilts).astype(np.float32)[:, None, None, None]
    x = (right * np.cos(angle) - down * np.sin(angle)) / (width / 2)
    y = (right * np.sin(angle) + down * np.cos(angle)) / (height / 2)
    wing_phase = np.linspace(-1, 1, WING_PHASES, dtype=np.float32)[:, None, None]

    def fill_ellipse(
        centre_x: float, centre_y: float | np.ndarray, radius_x: float, radius_y: float
    ) -> np.ndarray:
        return ((x - centre_x) / radius_x) ** 2 + ((y - centre_y) / radius_y) ** 2 <= 1

    power = bird.squareness
    radius = (abs(x / bird.length) ** power + abs(y / bird.depth) ** power) ** (1 / power)
    tail = (x < 0) & (x > -bird.tail) & (abs(y + 0.1 - 0.3 * (x + 0.6)) < -0.33 * x)
    beak = (x > 0.62) & (abs(y - bird.beak_y) < 0.65 * (bird.beak - x))
    wing = fill_ellipse(-0.3, 0.1 + bird.wing * wing_phase, 0.42, 0.36) & (bird.wing > 0)
    parts = np.zeros((len(tilts), WING_PHASES, size, size), np.uint8)
    for part, mask in (
        (WING, tail),
        (OUTLINE, radius <= 1),
        (BODY, radius <= 0.89),
        (BELLY, (radius <= 0.89) & (y > 0.4 - 0.25 * x)),
        (WING, wing),
        (BEAK, beak),
        (EYE, fill_ellipse(0.38, -0.27, 0.23, 0.33)),
        (PUPIL, fill_ellipse(0.45, -0.25, 0.11, 0.17)),
    ):
        np.copyto(parts, part, where=mask)
    return parts


@dataclass(frozen=True)
class ArtStyle:
    """How one game is drawn. The defaults are the reference silhouette."""

    bird: BirdShape = PLAIN_BIRD
    tilt_up: float = 0  # degrees, held for `tilt_hold` frames after a flap
    tilt_hold: float = 0
    tilt_rate: float = 0  # degrees lost each frame after that
    tilt_down: float = 0
    rotates_about_corner: bool = False  # the top left corner is fixed, not the centre
    wing_frames: int = 4  # frames in each wing phase
    cap_height: float = 0
    cap_inset: float = 0  # pixels by which a cap is narrower than the pipe's box, left and right
    shaft_inset: float = 0
    edge_jitter: float = 0  # pixels of random offset at the edges of pipes, in each frame
    shows_score: bool = False  # whether the score is drawn on the playfield
    has_noise: bool = False  # whether background removal leaves specks and holes


ART_WITH_REFERENCE = ("reference", "both", "all")
REFERENCE_STYLE = ArtStyle()
OUR_STYLE = ArtStyle(OUR_BIRD, tilt_up=10, tilt_hold=7, tilt_rate=2, tilt_down=-20, cap_height=14)


def find_reference_style(art: str) -> int:
    """Return the index of the reference in `create_styles`, for `art` in `ART_WITH_REFERENCE`."""
    return create_styles(art, np.random.default_rng(0)).index(REFERENCE_STYLE)


def sample_style(rng: np.random.Generator, bird: BirdShape) -> ArtStyle:
    tilts, capped = rng.random(2) < 0.75
    cap_inset = rng.choice([0, 0, 0, -2, -4]) * capped
    return ArtStyle(
        bird=bird,
        tilt_up=rng.uniform(10, 30) * tilts,
        tilt_hold=rng.uniform(0, 14),
        tilt_rate=rng.choice([2, 3, 3, 4, 6, 10]) * tilts,
        tilt_down=rng.choice([-90, -90, -60, -30]) * tilts,
        rotates_about_corner=rng.random() < 0.4,
        wing_frames=int(rng.integers(2, 7)),
        cap_height=rng.uniform(10, 30),
        cap_inset=cap_inset,
        shaft_inset=cap_inset + rng.integers(1, 5) * capped,
        edge_jitter=float(rng.choice([0, 0, 1])),
        shows_score=rng.random() < 0.5,
        has_noise=rng.random() < 0.5,
    )


def get_pose(
    style: np.ndarray, frames_since_flap: np.ndarray, frame: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the tilt and the wing phase, for records from `to_records`."""
    tilt = style["tilt_up"] - style["tilt_rate"] * np.maximum(
        frames_since_flap - style["tilt_hold"], 0
    )
    tilt = np.maximum(tilt, style["tilt_down"])
    tilt_index = np.round((tilt - TILTS[0]) / (TILTS[1] - TILTS[0]))
    wing_phase = abs(frame // style["wing_frames"] % 4 - 2)
    return tilt_index.astype(int), wing_phase.astype(int)


def to_records(styles: list[ArtStyle]) -> np.ndarray:
    """Return a structured array with every field of `ArtStyle` except `bird`."""
    names = [name for name in vars(REFERENCE_STYLE) if name != "bird"]
    rows = [tuple(getattr(style, name) for name in names) for style in styles]
    return np.array(rows, [(name, np.float32) for name in names])


def create_styles(art: str, rng: np.random.Generator) -> list[ArtStyle]:
    """Return the styles that games sample uniformly, for a value of the setting `art`."""
    if art in ("varied", "all"):
        birds = [sample_bird_shape(rng) for _ in range(60)]
        varied = [sample_style(rng, bird) for bird in birds * 10]
        return varied + ([REFERENCE_STYLE] * 300 + [OUR_STYLE] * 100) * (art == "all")
    fixed = {
        "reference": [REFERENCE_STYLE],
        "ours": [OUR_STYLE],
        "both": [REFERENCE_STYLE, OUR_STYLE],
    }
    if art not in fixed:
        raise FlappyError(f"art must be one of {', '.join(fixed)}, varied, all; not {art!r}")
    return fixed[art]
