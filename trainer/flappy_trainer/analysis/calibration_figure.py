"""One picture of what calibration found."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from flappy_env.calibration.survey import Calibration
from flappy_frames.spec import HEIGHT, WIDTH
from flappy_trainer.analysis.plots import create_figure


def plot_calibration(calibration: Calibration) -> Figure:
    figure, rules = create_figure(11, 5.5), calibration.rules
    window, curve = figure.subplots(1, 2)
    left, top, width, height = calibration.playfield
    scale_x, scale_y = width / WIDTH, height / HEIGHT

    def add_box(box: tuple[float, ...], colour: str, label: str | None) -> None:
        corner = (left + box[0] - 0.5, top + box[1] - 0.5)
        window.add_patch(Rectangle(corner, *box[2:], fill=False, ec=colour, lw=1.5, label=label))

    window.imshow(calibration.screenshot)
    add_box((0, 0, width, height), "blue", "playfield")
    if bird := calibration.scene.bird:
        y = calibration.geometry.locate_bird(bird) * scale_y - rules["bird_height"] / 2
        add_box((rules["bird_x"], y, rules["bird_width"], rules["bird_height"]), "red", "hit box")
    for index, pipe in enumerate(calibration.scene.pipes):
        x = (pipe.left - calibration.geometry.pipe_overhang) * scale_x
        y = ((pipe.gap_top + pipe.gap_bottom) * scale_y - rules["gap"]) / 2
        add_box((x, y, rules["pipe_width"], rules["gap"]), "magenta", None if index else "gap")
    window.legend(loc="upper center", bbox_to_anchor=(0.5, -0.06), ncols=3, frameon=False)
    window.set_title("The game's window")

    arcs = calibration.flight.arcs
    frames = np.concatenate([np.arange(1, len(arc) + 1) for arc in arcs])
    label = f"measured in {len(arcs)} flaps"
    curve.plot(frames, np.concatenate(arcs) * scale_y, ".", alpha=0.25, label=label)
    flight = np.take(rules["flight"], np.arange(frames.max()), mode="clip")
    curve.plot(np.cumsum([0, *flight]), color="red", label="fitted curve")
    curve.invert_yaxis()
    curve.set(title="Flight after a flap", xlabel="frames", ylabel="pixels below the flap")
    curve.legend(frameon=False)
    return figure
