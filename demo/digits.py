"""scikit-learn's handwritten digits and a small Keras network, for the demos to train."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

BATCH_SIZE = 16
EPOCHS = 20

_images, _labels = load_digits(return_X_y=True)
# So few training images that the network overfits, and its best epoch is not its last.
x, _x_val, y, _y_val = train_test_split(
    (_images / 16).astype("float32"), _labels, train_size=256, stratify=_labels, random_state=0
)
validation_data = _x_val, _y_val
STEPS_PER_EPOCH = len(x) // BATCH_SIZE


def network(seed: int = 0) -> keras.Model:
    keras.utils.set_random_seed(seed)
    return keras.Sequential(
        [
            keras.Input((64,)),
            keras.layers.Dense(256, "relu", name="body_1"),
            keras.layers.Dense(256, "relu", name="body_2"),
            keras.layers.Dense(10, "softmax", name="head"),
        ]
    )
