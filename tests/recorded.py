"""Q-values for `STACKS`. Release 0.1.0 computed all but those of `pretrained`."""

import numpy as np

STACKS = np.zeros((3, 84, 84, 4), np.uint8)
for index, stack in enumerate(STACKS):
    for age in range(4):
        left, top = 60 - 2 * age - 14 * index, 20 + 14 * index + 2 * age
        stack[:, left : left + 14, age] = 255
        stack[22 + 4 * index : 44 + 4 * index, :, age] = 0
        stack[top : top + 6, 16:26, age] = 255

SAMPLE_ONLINE = [[-0.1282443, -0.2304759], [-0.1937598, -0.3959735], [-0.1794667, -0.3625173]]
SAMPLE_POLICY = [[-0.1209576, -0.2127957], [-0.1789984, -0.3605151], [-0.1667891, -0.3310696]]
BUNDLED = {
    "pretrained": [
        [-0.00164305, -0.02864491],
        [-0.0007834974, -0.0004050136],
        [-0.9999878, -0.9952756],
    ],
    "general": [[-0.03726227, -0.064172], [-0.01622354, -0.0173131], [-0.9999992, -0.9999873]],
}
