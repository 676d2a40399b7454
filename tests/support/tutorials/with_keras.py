"""Keras's usual `fit`, with two FastLoaders in place of image_dataset_from_directory."""

import json
import sys
from pathlib import Path

import keras

from feedbench import FastLoader

form = {"batch_size": 8, "size": 16, "framework": "keras", "as_tuple": ("image", "label")}
train_ds = FastLoader(f"{sys.argv[1]}/train", **form)
val_ds = FastLoader(f"{sys.argv[1]}/val", train=False, **form)

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, "softmax")])
model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(train_ds, validation_data=val_ds, epochs=5, verbose=0)
assert (train_ds.state_dict()["epoch"], train_ds.state_dict()["step"]) == (4, len(train_ds))
assert int(model.optimizer.iterations) == 5 * len(train_ds)
assert model.predict(val_ds, verbose=0).shape == (12, 3)
Path("0.json").write_text(json.dumps({"accuracy": history.history["val_accuracy"][-1]}))
