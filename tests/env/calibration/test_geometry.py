import numpy as np
import pygame
import pytest

from flappy_env.calibration.geometry import fit_geometry
from flappy_env.calibration.survey import get_action_repeat, has_oversized_flap
from flappy_frames.screenshots import extract_playfield
from flappy_frames.tracking import Geometry, ObjectTracker


def track_rotating_bird(anchor, playfield):
    """Return the tracked pictures of a bird that tilts in flight, and its box's true centres."""
    window, sprite = pygame.Surface(playfield[2:]), pygame.Surface((50, 34), pygame.SRCALPHA)
    pygame.draw.ellipse(sprite, "navy", sprite.get_rect())
    scale_x, scale_y = 288 / playfield[2], 404 / playfield[3]
    tracker = ObjectTracker(Geometry(100 * scale_x, 50 * scale_x, 34 * scale_y))
    birds, centres = [], []
    for index, angle in enumerate([None, *np.linspace(35, -60, 150)]):
        window.fill("wheat")
        box = sprite.get_rect(topleft=(100, 100 + 7 * index % 300))
        if angle is not None:
            picture = pygame.transform.rotate(sprite, angle)
            window.blit(picture, picture.get_rect(**{anchor: getattr(box, anchor)}))
        pixels = pygame.surfarray.array3d(window).transpose(1, 0, 2).copy()
        if bird := tracker.update(extract_playfield(pixels, playfield)).bird:
            birds.append(bird)
            centres.append(box.centery * scale_y)
    return birds, centres


@pytest.mark.parametrize("anchor", ["center", "topleft"])
@pytest.mark.parametrize("playfield", [(0, 0, 450, 700), (0, 0, 700, 600)])
def test_the_box_of_a_tilted_bird_is_located_from_its_picture(anchor, playfield):
    birds, centres = track_rotating_bird(anchor, playfield)
    geometry = fit_geometry(birds, [], playfield)
    assert len(birds) == 150 and bool(geometry.tilt_slope) == (anchor == "topleft")
    assert geometry.bird_x == pytest.approx(100 * 288 / playfield[2], abs=1)
    errors = abs(np.subtract(list(map(geometry.locate_bird, birds)), centres))
    assert errors.mean() < 1 and errors.max() < 2.5


@pytest.mark.parametrize(("gap", "expected"), [(70, 4), (50, 2)])
def test_a_flap_that_rises_further_than_a_gap_allows_gets_more_decisions(gap, expected):
    assert get_action_repeat(120, has_oversized_flap([-20, -10, 5, 40], gap, 24)) == expected
