"""The practitioner's wing: from a few labelled images to a classifier.

A command's work is in the module of its name: `fit` (with `model update`), `predict`, `sort`, `evaluate`,
`suggest` and `export`. `estimator` offers the same to Python, and `labelling` to the dashboard. The other
modules hold what they share: `examples` reads a user's images, `ensemble` builds the networks, and
`model_file` loads and saves models. The mathematics is in `core.classifier`.

Only `encoders` opens the workspace's database, and only for `--source` and `--cached-encoders`.
"""
