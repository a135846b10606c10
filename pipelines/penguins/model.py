"""Transform's and Trainer's code. An edit to one function reruns only the steps that reach it."""

import keras
import tensorflow as tf
import tensorflow_transform as tft
from tfx import v1 as tfx

from kubeflow_adapter import report_metrics

MEASUREMENTS = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")
SPECIES = ("Adelie", "Chinstrap", "Gentoo")
BATCH, EPOCHS = 32, 10


def preprocessing_fn(inputs: dict, custom_config: dict) -> dict:
    """Put each measurement in one of a few equal bands. More bands keep more detail."""
    buckets = custom_config["buckets"]
    measured = tf.concat([tf.cast(inputs[name], tf.float32) for name in MEASUREMENTS], axis=1)
    bands = tf.minimum(tf.floor(tft.scale_to_0_1(measured, elementwise=True) * buckets), buckets - 1)
    return {
        "bands": (bands + 0.5) / buckets * 4 - 2,
        "species": tf.argmax(tf.equal(inputs["species"], SPECIES), axis=1)[:, None],
    }


def run_fn(fn_args: tfx.components.FnArgs) -> None:
    transform = tft.TFTransformOutput(fn_args.transform_output)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input([len(MEASUREMENTS)]),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(len(SPECIES), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(fn_args.custom_config["learning_rate"]), "sparse_categorical_crossentropy")
    # Optional: it gives the report its learning curves. Under stock TFX it only logs.
    curve = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: report_metrics({"training_loss": logs["loss"]}))
    rows, steps = batches(fn_args.train_files, transform), max(fn_args.train_steps // EPOCHS, 1)
    model.fit(rows, epochs=EPOCHS, steps_per_epoch=steps, callbacks=[curve], verbose=2)
    export(model, transform, fn_args.serving_model_dir)


def batches(files: list[str], transform: tft.TFTransformOutput) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(files)), compression_type="GZIP")
    parsed = tf.io.parse_example(list(records.as_numpy_iterator()), transform.transformed_feature_spec())
    rows = tf.data.Dataset.from_tensor_slices((parsed["bands"], parsed["species"]))
    return rows.shuffle(1000, seed=0).repeat().batch(BATCH)


def export(model: keras.Model, transform: tft.TFTransformOutput, folder: str) -> None:
    """Serving takes raw examples. The Evaluator takes transformed ones."""
    raw = {name: transform.raw_feature_spec()[name] for name in MEASUREMENTS}
    served = tf.Module()
    served.weights = [weight.value for weight in model.weights]
    served.preprocess = transform.transform_features_layer()
    serialized = [tf.TensorSpec([None], tf.string, name="examples")]

    @tf.function(input_signature=serialized)
    def serving_default(examples: tf.Tensor) -> dict:
        return {"probabilities": model(served.preprocess(tf.io.parse_example(examples, raw))["bands"])}

    @tf.function(input_signature=serialized)
    def transformed(examples: tf.Tensor) -> dict:
        return {"probabilities": model(tf.io.parse_example(examples, transform.transformed_feature_spec())["bands"])}

    tf.saved_model.save(served, folder, {"serving_default": serving_default, "transformed": transformed})
