"""One module for each step, whose `run(context)` fetches, calls ml/ and puts the outputs back."""

STEPS = (
    "plan",
    "decode",
    "scale",
    "rescale",
    "split",
    "prepare",
    "embed",
    "train",
    "predict",
    "merge",
)
