"""Heads, one a file: functions from the features of a test episode to its answers.

Every head but `own` and `nearest-mean` scales each feature vector to length 1. With `centre`, it then
subtracts the support set's mean and scales again. The papers of SimpleShot and LaplacianShot centre on the
mean of the training classes instead, which an untrained or a published network doesn't have.

A default is the authors' own, unless it is called tuned. Those were chosen on the training classes of four
datasets, with benchmarks/tuning.py.

The tests compare each head with easyfsl 1.5.0 on the same normalised features, and require the same answer on
99% of the queries. Where easyfsl departs from the paper, we follow the paper, and the test allows for it.
"""
