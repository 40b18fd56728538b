"""Train, evaluate and export a Keras model of your own.

python examples/train_own_network.py [UPDATES]
"""

import sys

import tf_keras as keras
from tf_keras import layers

import flappy_dqn

update_count = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
model = keras.Sequential(
    [
        keras.Input((84, 84, 4)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(16, 8, strides=4, activation="relu"),
        layers.Conv2D(16, 4, strides=2, activation="relu"),
        layers.Flatten(),
        layers.Dense(32, activation="relu"),
        layers.Dense(2),
    ]
)

run = flappy_dqn.train(run_dir="runs/small-cnn", network=model, steps=update_count)
print(run.policy.evaluate(games=16, steps=500))
print("Exported", run.export("saved_models/small-cnn").path)
