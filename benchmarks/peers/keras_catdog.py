"""The `catdog-cnn` pipeline in Keras, on TensorFlow. Usage: keras_catdog.py FOLDER SEED EPOCHS"""

import json
import sys
import time

import keras
from keras import layers


def main(folder, seed, epochs):
    start = time.perf_counter()
    keras.utils.set_random_seed(seed)
    train, val, test = (
        keras.utils.image_dataset_from_directory(
            f"{folder}/{split}",
            label_mode="binary",
            batch_size=16,
            image_size=(150, 150),
            interpolation="area",
        )
        for split in ("train", "val", "test")
    )
    model = keras.Sequential([layers.Rescaling(1 / 255)])
    for filters in (32, 32, 64):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    for layer in (
        layers.Flatten(),
        layers.Dense(64, "relu"),
        layers.Dropout(0.5),
        layers.Dense(1, "sigmoid"),
    ):
        model.add(layer)
    model.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
    model.fit(train, validation_data=val, epochs=epochs, verbose=0)
    accuracy = model.evaluate(test, verbose=0)[1]
    print(json.dumps({"seconds": time.perf_counter() - start, "accuracy": accuracy}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
