"""What a user's own code does with an exported folder. Nothing of fsl-tui is used here."""

import numpy as np
import pandas as pd
from PIL import Image

FLAGS = ["--way", 3, "--shot", 2, "--test-episodes", 12, "--test-queries", 3]  # the episodes of TINY


def table(folder, name="episodes.csv"):
    return pd.read_csv(folder / name)


def pixels(folder, paths):
    return np.stack([np.asarray(Image.open(folder / path), dtype=float).ravel() for path in paths])


def nearest_mean(folder):
    answers = []
    for _, rows in table(folder).groupby("episode"):
        support, queries = rows[rows.role == "support"], rows[rows.role == "query"]
        means = pd.DataFrame(pixels(folder, support.image)).groupby(support.label.to_numpy()).mean()
        distances = np.linalg.norm(pixels(folder, queries.image)[:, None] - means.to_numpy(), axis=-1)
        answers.append(queries[["episode", "image"]].assign(label=means.index[distances.argmin(1)]))
    return pd.concat(answers, ignore_index=True)
